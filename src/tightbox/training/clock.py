"""How far a run has come, by steps or by time."""

import math
import time

SAVING_SECONDS = 0.5
LARGEST_SLACK = 2.0  # seconds; a machine whose steps are slow is slow to score and save too
LARGEST_VALIDATION_SHARE = 0.2


class Clock:
    """Counts steps, so that the result does not depend on the machine's speed."""

    end = deadline = math.inf  # for the saved model, and for the last validation

    def __init__(self, steps: int) -> None:
        self.steps = steps

    def progress(self, step: int) -> float:
        """The share of the run that is done when `step` begins; at 1 or more, the run is over."""
        return step / self.steps

    def expect(self, step_seconds: float, validation_seconds: float, saving_seconds: float) -> None:
        """Learn how long things take."""

    def deadline_in(self, seconds: float) -> float:
        """When to cut short something that is worth only `seconds` of a timed run."""
        return math.inf


class WallClock(Clock):
    """Ends training early enough for the last validation and the saving to finish by `end`."""

    def __init__(self, end: float, done: float) -> None:
        self.end = self.deadline = end
        self.began = self.read_at = time.monotonic()
        self.done = done

    def progress(self, step: int) -> float:
        return self.done

    def deadline_in(self, seconds: float) -> float:
        return min(self.deadline, time.monotonic() + seconds)

    def expect(self, step_seconds: float, validation_seconds: float, saving_seconds: float) -> None:
        now = time.monotonic()
        self.deadline = self.end - SAVING_SECONDS - saving_seconds - min(step_seconds, LARGEST_SLACK)
        allowance = LARGEST_VALIDATION_SHARE * (self.end - self.began)
        left = self.deadline - min(validation_seconds, allowance) - now
        # What remains of the schedule is spread over what remains of the time, so it never runs backward.
        spent, self.read_at = now - self.read_at, now
        self.done = 1.0 if left <= step_seconds else self.done + (1 - self.done) * spent / (spent + left)
