# snakemake --profile slurm        (docs/cluster.md explains each choice)

# Set your account and partition here. Without them, SLURM's defaults apply.
# default-resources:
#   slurm_account: my-account
#   slurm_partition: my-partition

executor: maxent-slurm  # Snakemake's SLURM plugin, with an end to every wait
jobs: 200               # submissions in the queue at once
retries: 2              # each with twice the time and memory; training resumes from its checkpoint
latency-wait: 60        # seconds for a node's file to show on the login node
maxent-slurm-max-minutes: 1440  # the most that a job asks for; a partition's own limit holds too

# Short jobs share a submission. Training stays out: one failure deletes a whole group's outputs.
groups:
  evaluate_scenario: {slot: 1}
  scenario_baselines: {slot: 1}
  import_policy: imports
group-components:
  assess: 28  # evaluations, measures and baselines; groups of slow ones are smaller
  imports: 28

# A group's members take turns in one slot, so it asks for one job's CPUs and the sum of their times.
resources:
  slot: 1
set-resource-scopes:
  slot: local
set-resources:
  evaluate: {slot: 1}
  measure: {slot: 1}
  baselines: {slot: 1}
  disturb: {slot: 1}
  find_tolerance: {slot: 1}
  disturb_baselines: {slot: 1}
  evaluate_scenario: {slot: 1}
  scenario_baselines: {slot: 1}
  import_policy: {slot: 1}
