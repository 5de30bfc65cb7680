"""Report which jobs are done, running, failed or missing, from the output directory alone."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

from maxent_robustness.errors import UserError
from maxent_robustness.study import job_logs, layout, records
from maxent_robustness.study.jobs.specifications import Publish
from maxent_robustness.study.output_directory import select_output_directory
from maxent_robustness.study.planning.graph import Graph, Node

_STATES = ("done", "running", "failed", "missing")
_MAX_FAILED_RULES = 4


def print_status(study: str | None, output_directory: Path = Path(layout.RESULTS)) -> None:
    """Print the job counts of the latest start of `study`, or of every study if it is None."""
    directories = [
        directory
        for directory in sorted(output_directory.glob("*"))
        if study in (None, directory.name) and records.list_record_paths(directory)
    ]
    if not directories:
        subject = f"The study {study} has not" if study else "No study has"
        raise UserError(
            f"{subject} been started in {output_directory.absolute()}.", code="study-not-found"
        )
    with select_output_directory(output_directory):
        print("\n\n".join("\n".join(_describe_study(directory)) for directory in directories))


def _describe_study(directory: Path) -> Iterator[str]:
    name, started = directory.name, records.read_all(directory).get(records.STARTED, {})
    if not layout.resolve_path(
        layout.get_graph_path(started.get("graph", ""))
    ).exists():  # as after `restore`
        is_finished = records.read_published(directory)
        yield f"{name}: {'finished' if is_finished else 'unfinished'}, and not started here."
        return
    states = _list_job_states(Graph.load(started["graph"]))
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for node, state in states:
        counts[node.rule][state] += 1
    width = max(len(name), *map(len, counts)) + 2
    yield name.ljust(width) + "".join(f"{state:>9}" for state in _STATES)
    for rule, count in counts.items():
        yield rule.ljust(width) + "".join(f"{count[state]:>9}" for state in _STATES)
    yield from _describe_failures(states)
    if all(state == "done" for _, state in states):
        yield f"Report: {directory / layout.REPORT}"


def _list_job_states(graph: Graph) -> list[tuple[Node, str]]:
    published = records.read_published(layout.resolve_path(layout.get_study_directory(graph.name)))
    is_published = published is not None and published.digest == graph.publication

    def is_done(node: Node) -> bool:
        if node.outputs[0].startswith(layout.SUMMARIES) and is_published:
            return True  # a published study does not need its intermediate summaries
        exists = all(layout.resolve_path(name).exists() for name in node.outputs)
        return exists and (is_published or node.job_type is not Publish)

    return [
        (node, "done" if is_done(node) else job_logs.read_job_state(layout.resolve_path(node.log)))
        for node in graph.nodes.values()
        if not node.job_type.is_optional
    ]


def _describe_failures(states: list[tuple[Node, str]]) -> Iterator[str]:
    """Yield the first failure of each rule, since the others usually have the same cause."""
    failed_nodes: dict[str, list[Node]] = defaultdict(list)
    for node, state in states:
        if state == "failed":
            failed_nodes[node.rule].append(node)
    for rule, nodes in list(failed_nodes.items())[:_MAX_FAILED_RULES]:
        log_path = layout.resolve_path(nodes[0].log)
        repetition = f" {len(nodes)} times, first" if len(nodes) > 1 else ""
        yield f"{rule} failed{repetition}: {job_logs.read_error_line(log_path) or 'It was killed.'}"
        yield f"  Log: {log_path}"


def format_findings(graph: Graph) -> str:
    """Return the findings of a finished study, and the path of its report."""
    directory = layout.resolve_path(layout.get_study_directory(graph.name))
    findings = (directory / layout.FINDINGS).read_text("utf-8")
    return f"\n{findings}\nReport: {directory / layout.REPORT}"


def format_success(graph: Graph, targets: Collection[str]) -> str:
    """Return the message that ends a successful Snakemake run with these `targets`."""
    states = [state for _, state in _list_job_states(graph)]
    done_count = states.count("done")
    text = f"\n{done_count} of the study's {len(states)} jobs are done."
    if done_count == len(states):
        text = format_findings(graph)
    elif "archive" in targets:  # an earlier release finished the study
        text = ""
    if "partial" in targets:
        text += f"\nPartial report: {layout.get_partial_report_path(graph.name)}"
    if "archive" in targets:
        text += f"\nArchive: {layout.get_archive_path(graph.name)}"
    return text


def format_failure(graph: Graph) -> str:
    """Return the message that ends a failed or interrupted Snakemake run."""
    states = _list_job_states(graph)
    done_count = sum(state == "done" for _, state in states)
    failures = list(_describe_failures(states))
    first_step = "fix the cause and " if failures else ""
    return "\n".join(
        [
            f"\nThe run has stopped with {done_count} of the study's {len(states)} jobs done.",
            *failures,
            f"Next: {first_step}run the same command again. Finished jobs are kept, and training "
            "resumes. The target `partial` reports on what has finished.",
        ]
    )
