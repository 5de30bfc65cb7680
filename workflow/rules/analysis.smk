CUBES = layout.gathered("{study}", "{digest}")
CHOICE = layout.bundle("{study}", "recommend", "{digest}")
TABLES = layout.bundle("{study}", "judge", "{digest}")
FIGURES = layout.bundle("{study}", "draw", "{digest}")
PAGE = layout.bundle("{study}", "report", "{digest}")
PUBLISHED = layout.published("{study}", GRAPH.systems)
ARCHIVE = layout.archive("{study}")


rule gather:
    """Gather one system's three cubes."""
    input:
        inputs_of(CUBES[0]),
    output:
        robustness=CUBES[0],
        others=CUBES[1:],
    log:
        layout.log(layout.stem("gather", CUBES[0])),
    benchmark:
        layout.benchmark(layout.stem("gather", CUBES[0]))
    conda:
        CONDA
    resources:
        runtime=requested(CUBES[0], "minutes"),
        mem_mb=requested(CUBES[0], "mb"),
    shell:
        "maxent-robustness gather {output.robustness:q} > {log:q} 2>&1"


rule recommend:
    """Choose one system's policy on episodes of its own, and try it on fresh ones."""
    input:
        inputs_of(CHOICE),
    output:
        CHOICE,
    log:
        layout.log(layout.stem("recommend", CHOICE)),
    benchmark:
        layout.benchmark(layout.stem("recommend", CHOICE))
    conda:
        CONDA
    threads: threads_of(CHOICE)
    resources:
        runtime=requested(CHOICE, "minutes"),
        mem_mb=requested(CHOICE, "mb"),
    shell:
        "maxent-robustness recommend {output:q} --threads {threads} > {log:q} 2>&1"


rule judge:
    """Compute effects and verdicts."""
    input:
        inputs_of(TABLES),
    output:
        TABLES,
    log:
        layout.log(layout.stem("judge", TABLES)),
    benchmark:
        layout.benchmark(layout.stem("judge", TABLES))
    conda:
        CONDA
    resources:
        runtime=requested(TABLES, "minutes"),
        mem_mb=requested(TABLES, "mb"),
    shell:
        "maxent-robustness judge {output:q} > {log:q} 2>&1"


rule draw:
    """Draw every figure."""
    input:
        inputs_of(FIGURES),
    output:
        FIGURES,
    log:
        layout.log(layout.stem("draw", FIGURES)),
    benchmark:
        layout.benchmark(layout.stem("draw", FIGURES))
    conda:
        CONDA
    resources:
        runtime=requested(FIGURES, "minutes"),
        mem_mb=requested(FIGURES, "mb"),
    shell:
        "maxent-robustness draw {output:q} > {log:q} 2>&1"


rule report:
    """Write the report and the resolved config."""
    input:
        inputs_of(PAGE),
    output:
        PAGE,
    log:
        layout.log(layout.stem("report", PAGE)),
    benchmark:
        layout.benchmark(layout.stem("report", PAGE))
    conda:
        CONDA
    resources:
        runtime=requested(PAGE, "minutes"),
        mem_mb=requested(PAGE, "mb"),
    shell:
        "maxent-robustness report {output:q} > {log:q} 2>&1"


rule publish:
    """Put the summaries under the study's name. Its record lists the figures that not all have."""
    input:
        without_backups(inputs_of(PUBLISHED[0]), PUBLISHED[0].format(study=GRAPH.name)),
    output:
        page=update(PUBLISHED[0]),
        others=[update(path) for path in PUBLISHED[1:]],
    log:
        layout.log(layout.stem("publish", PUBLISHED[0])),
    benchmark:
        layout.benchmark(layout.stem("publish", PUBLISHED[0]))
    localrule: True
    conda:
        CONDA
    shell:
        "maxent-robustness publish {output.page:q} > {log:q} 2>&1"


rule pack:
    """Write the archive. If that fails, the one before it stays."""
    input:
        without_backups(to_pack, layout.archive(GRAPH.name)),
    output:
        update(ARCHIVE),
    log:
        layout.log(layout.stem("archive", ARCHIVE)),
    benchmark:
        layout.benchmark(layout.stem("archive", ARCHIVE))
    localrule: True
    conda:
        CONDA
    shell:
        "maxent-robustness archive {output:q} > {log:q} 2>&1"
