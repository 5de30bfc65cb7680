POLICY = RUN.policy()


rule train:
    """Train one policy. Its checkpoint is not declared, as Snakemake would delete it."""
    input:
        inputs_of(POLICY),
    output:
        best=POLICY,
        last=RUN.policy("last"),
    log:
        layout.log(layout.stem("train", POLICY)),
    benchmark:
        layout.benchmark(layout.stem("train", POLICY))
    wildcard_constraints:
        family="[^/]*-[0-9a-f]{12}",
    conda:
        CONDA
    threads: threads_of(POLICY)
    resources:
        runtime=requested(POLICY, "minutes"),
        mem_mb=requested(POLICY, "mb"),
    shell:
        "maxent-robustness train {output.best:q} --threads {threads} > {log:q} 2>&1"


rule import_policy:
    """Bring in one policy to audit. These go first, so that a refusal comes early."""
    input:
        inputs_of(POLICY),
    output:
        POLICY,
    log:
        layout.log(layout.stem("import", POLICY)),
    benchmark:
        layout.benchmark(layout.stem("import", POLICY))
    wildcard_constraints:
        family=f"[^/]*{re.escape(layout.IMPORTED)}",
    priority: 1
    conda:
        CONDA
    resources:
        runtime=requested(POLICY, "minutes"),
        mem_mb=requested(POLICY, "mb"),
    shell:
        "maxent-robustness import {output:q} > {log:q} 2>&1"
