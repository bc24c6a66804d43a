"""How far a run has come, by steps or by time."""

import time
from typing import Protocol

SAVING_SECONDS = 1.5
VALIDATION_COST = 0.6  # of an image's training time, decoding included, with room to spare
LARGEST_VALIDATION_SHARE = 0.2


class Clock(Protocol):
    def progress(self, step: int) -> float:
        """The share of the run that is done when `step` begins; at 1 or more, the run is over."""
        ...


class StepClock:
    def __init__(self, steps: int) -> None:
        self.steps = steps

    def progress(self, step: int) -> float:
        return step / self.steps


class WallClock:
    """Ends training early enough for the last validation and the saving to finish by `deadline`."""

    def __init__(self, deadline: float) -> None:
        self.deadline = deadline
        self.began = time.monotonic()
        self.validation_seconds = 0.0

    @property
    def validation_allowance(self) -> float:
        return LARGEST_VALIDATION_SHARE * max(self.deadline - self.began, 0)

    def progress(self, step: int) -> float:
        available = (
            self.deadline - self.began - SAVING_SECONDS - min(self.validation_seconds, self.validation_allowance)
        )
        return 0.0 if step == 0 else (time.monotonic() - self.began) / max(available, 1e-3)
