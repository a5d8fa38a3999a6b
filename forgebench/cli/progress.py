"""The progress display of `forge claim`: a bar on a terminal, and a line now and then in a log."""

import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING

import typer
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from forgebench.report.output.text import console, plain

if TYPE_CHECKING:
    from forgebench.workers.scheduler import Progress

_LOG_SECONDS = 10.0
_RATE_SECONDS = 60.0


@contextmanager
def scoring_display(resume: str) -> Iterator["ClaimDisplay"]:
    """Show progress, and on a signal exit with its code. `resume` names the command that goes on."""
    from forgebench.workers.signals import Interrupted

    try:
        with ClaimDisplay() as display:
            yield display
    except Interrupted as interruption:
        display.say(f"stopped; finished scores are kept, and {resume} goes on from here")
        raise typer.Exit(interruption.exit_code) from None


def summary(done: "Progress") -> str:
    if not done.seconds:
        return "nothing to claim"
    return f"{done.scored} scored, {done.placed} placed, {done.failed} failed in {done.seconds:.1f} s"


class ClaimDisplay:
    def __init__(self) -> None:
        self._console = console(stderr=True)
        self._live = Live(console=self._console, transient=True, refresh_per_second=4) if sys.stderr.isatty() else None
        self._samples: deque[tuple[float, int]] = deque()  # (time, jobs finished), over the last minute
        self._logged: tuple[object, ...] = ()
        self._logged_at = -_LOG_SECONDS

    def __enter__(self) -> "ClaimDisplay":
        if self._live:
            self._live.start()
        return self

    def __exit__(self, *_exception: object) -> None:
        if self._live:
            self._live.stop()

    def say(self, note: str) -> None:
        self._console.print(plain(note), soft_wrap=True)

    def show(self, progress: "Progress") -> None:
        now, done = time.monotonic(), progress.scored + progress.failed
        line = self._describe(progress, self._rate(progress, now))
        if self._live:
            row = Table.grid(padding=(0, 1))
            row.add_row(ProgressBar(max(1, done + progress.left), done, width=24), plain(line))
            self._live.update(row)
            return
        slow = progress.slow and (progress.slow.objects, progress.slow.seconds // 60)  # a log gets a line a minute
        state = (done, progress.placed, progress.left, slow)
        if state != self._logged and now - self._logged_at >= _LOG_SECONDS:
            self._logged, self._logged_at = state, now
            self.say(line)

    def _rate(self, progress: "Progress", now: float) -> float:
        """Jobs a second of late, leaving out time spent loading or watching."""
        done = progress.scored + progress.failed
        if not progress.workers or not progress.left:
            self._samples.clear()
        if not self._samples or self._samples[-1][1] != done:
            self._samples.append((now, done))
        while len(self._samples) > 2 and now - self._samples[0][0] > _RATE_SECONDS:
            self._samples.popleft()
        since, done_then = self._samples[0]
        return (done - done_then) / (now - since) if now > since else 0.0

    @staticmethod
    def _describe(progress: "Progress", rate: float) -> str:
        done = progress.scored + progress.failed
        words = [f"{done}/{done + progress.left} objects"]
        words += [f"{count} {name}" for name in ("placed", "failed") if (count := getattr(progress, name))]
        if not progress.workers:
            words.append("loading the evaluator")
        elif not progress.left:
            words.append("nothing pending")
        elif rate:
            words.append(f"{rate:.1f} a second" if rate >= 1 else f"{1 / rate:.1f} s each")
            words.append(f"{timedelta(seconds=round(progress.left / rate))} left")
        if progress.workers > 1:
            words.append(f"{progress.workers} workers")
        if slow := progress.slow:
            words.append(f"on {' or '.join(slow.objects)} for {timedelta(seconds=round(slow.seconds))}")
        return ", ".join(words)
