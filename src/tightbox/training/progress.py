"""A run's progress and time left, on standard error."""

import logging
import math
import time
from collections import deque
from datetime import timedelta
from types import TracebackType
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

logger = logging.getLogger(__name__)

SECONDS_BETWEEN_LINES = 30
REMEMBERED_STEPS = 2000
SETTLING_SECONDS = 5  # the first steps are slow, and say little about the rest


class ProgressDisplay:
    """A bar on a terminal; elsewhere a line now and then. Without an `end`, the time left is judged from the pace."""

    def __init__(self, shown: bool, end: float) -> None:
        self.end = end
        console = Console(stderr=True)
        columns = BarColumn(bar_width=20), TaskProgressColumn(), TextColumn("{task.description}")
        has_bar = shown and console.is_terminal
        self.bar = Progress(*columns, console=console, disable=not has_bar, refresh_per_second=2, redirect_stdout=False)
        self.task = self.bar.add_task("starting", total=1)
        self.readings: deque[tuple[float, float]] = deque(maxlen=REMEMBERED_STEPS)
        self.next_line = time.monotonic() + SETTLING_SECONDS

    def __enter__(self) -> Self:
        if not self.bar.disable:
            self.bar.start()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if not self.bar.disable:
            self.bar.stop()

    def update(self, progress: float, status: str) -> None:
        now, progress = time.monotonic(), min(progress, 1.0)
        self.readings.append((now, progress))
        began, progress_then = self.readings[len(self.readings) // 4]
        if progress > progress_then:
            at_this_pace = (now - began) * (1 - progress) / (progress - progress_then)
            left = max(0, self.end - now) if math.isfinite(self.end) else at_this_pace
            status = f"{timedelta(seconds=round(left))} left, {status}"
        self.bar.update(self.task, completed=progress, description=status)
        if self.bar.disable and now >= self.next_line and progress > progress_then:
            logger.info("%3.0f%%, %s", 100 * progress, status)
            self.next_line = now + SECONDS_BETWEEN_LINES
