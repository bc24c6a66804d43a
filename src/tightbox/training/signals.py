"""Ctrl-C and SIGTERM as a request to stop at the end of a step."""

import signal
import threading
from types import FrameType, TracebackType
from typing import Any, NoReturn, Self

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class StopRequest:
    """While entered, `number` is the signal that was received, or 0. A second Ctrl-C interrupts at once."""

    def __init__(self) -> None:
        self.number = 0
        self.handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self.handlers = {number: signal.signal(number, self._receive) for number in STOP_SIGNALS}
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        for number, handler in self.handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _receive(self, number: int, frame: FrameType | None) -> None:
        if number == self.number == signal.SIGINT:
            raise KeyboardInterrupt
        self.number = number

    def obey(self) -> NoReturn:
        """End as the signal would have, so that a script or a scheduler does not take the run for finished."""
        raise KeyboardInterrupt if self.number == signal.SIGINT else SystemExit(128 + self.number)
