"""The processes that share a run. This one is alone; `distributed` has teams of several."""

import os
from collections.abc import Callable
from typing import TypeVar

Value = TypeVar("Value")


class Team:
    """Every process must make the same calls in the same order. Only the leader writes or speaks."""

    rank, size = 0, 1
    local_rank, local_size = 0, 1  # on this machine

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def from_leader(self, make: Callable[[], Value]) -> Value:
        """Call `make` on the leader alone. Every process gets its result, or its error."""
        return make()

    def gather(self, value: Value) -> list[Value]:
        """Every process's value, by rank."""
        return [value]

    def largest(self, *values: float) -> list[float]:
        """The largest of each value over the processes. Cheap enough for every step."""
        return list(values)


def is_launched() -> bool:
    """Whether torchrun, or a launcher that sets the same variables, started this process among others."""
    return {"RANK", "MASTER_ADDR"} <= os.environ.keys() and int(os.environ.get("WORLD_SIZE", 1)) > 1
