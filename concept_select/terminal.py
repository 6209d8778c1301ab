"""Progress and notes on standard error, and text that a terminal cannot take for commands."""

import re
import sys
import time
from datetime import timedelta
from typing import Self

lazy from rich.console import Console
lazy from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_LOG_SECONDS = 15
_PACE_SECONDS = 600  # the time left needs two updates within this span, and a slow core takes a minute for each


def inert(text: str) -> str:
    """Control characters, spelt out."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def note(message: str) -> None:
    print(inert(message), file=sys.stderr, flush=True)


class Bar:
    """A live bar in a terminal, and a line now and then in a log."""

    def __init__(self, title: str, total: float | None) -> None:
        console = Console(stderr=True)
        self.live = console.is_terminal
        columns = [
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeRemainingColumn(),
        ]
        self.display = Progress(
            *columns,
            TextColumn("{task.fields[note]}", markup=False),
            console=console,
            transient=True,
            refresh_per_second=2,
            speed_estimate_period=_PACE_SECONDS,
            get_time=time.monotonic,
        )
        self.display.add_task(inert(title), total=total, note="")
        self.task = self.display.tasks[0]
        self.started = self.logged = time.monotonic()

    def __enter__(self) -> Self:
        if self.live:
            self.display.start()
        return self

    def __exit__(self, error: object, *_: object) -> None:
        if self.live:
            self.display.stop()
        if error is None:
            note(f"{self.task.description}: done in {time.monotonic() - self.started:.0f} s")

    def expect(self, total: float) -> None:
        if self.task.total is None:
            self.display.update(self.task.id, total=total)

    def advance(self, amount: float, remark: str) -> None:
        self.display.update(self.task.id, advance=amount, note=remark or self.task.fields["note"])
        if not self.live and time.monotonic() - self.logged > _LOG_SECONDS and (left := self.task.time_remaining):
            self.logged = time.monotonic()
            parts = [f"{self.task.percentage:.0f}%", f"{timedelta(seconds=left)} left", self.task.fields["note"]]
            note(f"{self.task.description}: {', '.join(filter(None, parts))}")
