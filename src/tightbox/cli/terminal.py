"""Notices and progress, on standard error."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class NoticeHandler(logging.Handler):
    """Looks up standard error for each notice, as a progress bar replaces it in order to print above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + record.getMessage(), file=sys.stderr)


@contextmanager
def image_progress(description: str, wanted: bool = True) -> Iterator[Callable[[int, int], None] | None]:
    """A bar with the time left, if standard error is a terminal."""
    if not (wanted and sys.stderr.isatty()):
        yield None
        return

    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    columns = description, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
