# Snakemake reads this profile in every run, on a cluster too.
keep-going: true        # one failed run does not stop the others
rerun-incomplete: true  # after a kill, go on without being asked
scheduler: greedy       # the jobs are alike, so the default solver only costs time
rerun-triggers: mtime   # the workflow hides dates too; the other triggers could only delete good runs
logger: maxent          # comes with the package
