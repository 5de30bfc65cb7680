"""Progress by rule: as bars in a terminal, and as a few lines when output is redirected."""

import time
from collections import Counter, defaultdict
from typing import TextIO

from tqdm import tqdm

_LINE_COUNT = 10
_BAR_FORMAT = "{desc:<13}{bar:24} {n_fmt:>5}/{total_fmt:<5} {remaining} left{postfix}"


class ProgressLines:
    """Prints a line after each tenth of the jobs. `totals` is the number of jobs by rule."""

    def __init__(self, totals: dict[str, int], stream: TextIO) -> None:
        self.totals, self.stream = totals, stream
        self._finished_counts: Counter[str] = Counter()
        self._start_time = time.monotonic()

    def write_line(self, text: str) -> None:
        print(text, file=self.stream, flush=True)

    def start_job(self, rule: str) -> None:
        """Handle the start or submission of a job."""

    def fail_job(self, rule: str, job_id: int) -> None:
        """Handle the failure of a job, which may still be retried."""

    def finish_job(self, rule: str, job_id: int) -> None:
        """Handle the success of a job."""
        self._finished_counts[rule] += 1
        finished_count, total = self._finished_counts.total(), sum(self.totals.values())
        if (
            finished_count < total
            and finished_count * _LINE_COUNT // total > (finished_count - 1) * _LINE_COUNT // total
        ):
            active_rules = (
                name for name, count in self._finished_counts.items() if count < self.totals[name]
            )
            details = "".join(
                f", {name} {self._finished_counts[name]}/{self.totals[name]}"
                for name in active_rules
            )
            elapsed = tqdm.format_interval(time.monotonic() - self._start_time)
            self.write_line(f"After {elapsed}: {finished_count} of {total} jobs{details}")

    def close(self) -> None:
        """Finish the display after the last job."""


class ProgressBars(ProgressLines):
    """Shows a bar per rule. It appears with the rule's first job, so its rate excludes waiting."""

    def __init__(self, totals: dict[str, int], stream: TextIO) -> None:
        super().__init__(totals, stream)
        self._bars: dict[str, tqdm] = {}
        self._failed_job_ids: dict[str, set[int]] = defaultdict(set)

    def write_line(self, text: str) -> None:
        tqdm.write(text, file=self.stream)

    def start_job(self, rule: str) -> None:
        if rule in self.totals and rule not in self._bars:
            self._bars[rule] = tqdm(
                desc=rule,
                total=self.totals[rule],
                file=self.stream,
                bar_format=_BAR_FORMAT,
                smoothing=0,
                mininterval=0,
                miniters=1,
                dynamic_ncols=True,
            )

    def fail_job(self, rule: str, job_id: int) -> None:
        self._failed_job_ids[rule].add(job_id)
        self._update_bar(rule, 0)

    def finish_job(self, rule: str, job_id: int) -> None:
        self._failed_job_ids[rule].discard(job_id)
        self._update_bar(rule, 1)

    def _update_bar(self, rule: str, increment: int) -> None:
        if rule in self._bars:
            failed = len(self._failed_job_ids[rule])
            self._bars[rule].update(increment)
            self._bars[rule].set_postfix_str(f"{failed} failed" if failed else "")

    def close(self) -> None:
        while self._bars:
            self._bars.pop(next(iter(self._bars))).close()
