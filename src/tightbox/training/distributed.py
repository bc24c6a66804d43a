"""A team of several processes, started by torchrun or by the leader itself."""

import logging
import os
import pickle
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from torch import distributed

from tightbox.errors import TightboxError
from tightbox.models.devices import choose_device
from tightbox.training.team import Team, Value

_INTERFACE_VARIABLES = ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME")


class LostProcessError(TightboxError):
    """Another process of the team has ended."""


class ProcessTeam(Team):
    def __init__(self, local_rank: int, local_size: int) -> None:
        self.rank, self.size = distributed.get_rank(), distributed.get_world_size()
        self.local_rank, self.local_size = local_rank, local_size
        # Decisions travel between CPUs, so that taking one never waits for a GPU.
        self.group: Any = distributed.new_group(backend="gloo")

    def from_leader(self, make: Callable[[], Value]) -> Value:
        message: list[Any] = [None, None]
        try:
            if self.leads:
                message[0] = make()
        except (TightboxError, OSError) as error:
            distributed.broadcast_object_list([None, str(error)], 0, self.group)
            raise
        distributed.broadcast_object_list(message, 0, self.group)
        if message[1] is not None:
            raise TightboxError(message[1])
        return message[0]

    def gather(self, value: Value) -> list[Value]:
        values = [value] * self.size
        distributed.all_gather_object(values, value, self.group)
        return values

    def largest(self, *values: float) -> list[float]:
        tensor = torch.tensor(values, dtype=torch.float64)
        distributed.all_reduce(tensor, distributed.ReduceOp.MAX, self.group)
        return tensor.tolist()


def device_for(name: str | None, local_rank: int, local_size: int) -> torch.device:
    """The device of one of this machine's processes: a GPU each, or else the CPU."""
    device = choose_device(name)
    if local_size == 1:
        return device
    if device.type == "cpu" or (name is None and device.type != "cuda"):
        return torch.device("cpu")
    if device.type != "cuda" or device.index is not None:
        raise TightboxError(f"{local_size} processes cannot share {name}. Choose GPUs with CUDA_VISIBLE_DEVICES.")
    if local_size > torch.cuda.device_count():
        raise TightboxError(
            f"{local_size} processes need a GPU each, and this machine has {torch.cuda.device_count()}. "
            "Use fewer, or --device cpu."
        )
    return torch.device("cuda", local_rank)


@contextmanager
def joined(device_name: str | None, local_rank: int, local_size: int, **rendezvous: Any) -> Iterator[Team]:
    """Meet the other processes, unless the caller already has."""
    device = device_for(device_name, local_rank, local_size)
    logger = logging.getLogger("tightbox")
    with ExitStack() as stack:
        stack.callback(logger.setLevel, logger.level)
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
        if not distributed.is_initialized():
            distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", **rendezvous)
            stack.callback(distributed.destroy_process_group)
        team = ProcessTeam(local_rank, local_size)
        if not team.leads:
            logger.setLevel(logging.ERROR)
        try:
            yield team
        except RuntimeError as error:
            if isinstance(error, distributed.DistError) or "gloo" in str(error).lower():
                raise LostProcessError(
                    "Another process of this run has ended. Go on from the last checkpoint with --resume."
                ) from error
            raise


@contextmanager
def launched_team(device_name: str | None) -> Iterator[Team]:
    """The team that torchrun started."""
    local_rank = int(os.environ.get("LOCAL_RANK", 0))
    with joined(device_name, local_rank, int(os.environ.get("LOCAL_WORLD_SIZE", local_rank + 1))) as team:
        yield team


@contextmanager
def local_team(job: object, device_name: str | None, size: int) -> Iterator[Team]:
    """Lead `size - 1` helpers, each of which is handed `job`.

    They are fresh interpreters, which unlike multiprocessing's never run the caller's script again. The caller leads,
    so its callback, its logging and its Ctrl-C work as they do alone.
    """
    device_for(device_name, 0, size)
    threads = max(1, torch.get_num_threads() // size)
    with ExitStack() as stack:
        meeting = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tightbox-")))
        stack.enter_context(_on_loopback())
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(threads)
        helpers = [stack.enter_context(_helper(meeting, rank, size, threads)) for rank in range(1, size)]
        try:
            _brief(helpers, job, meeting)
            with meet(meeting, device_name, 0, size) as team:
                yield team
        except LostProcessError as error:
            if causes := [file.read_text(encoding="utf-8") for file in sorted(meeting.glob("*.error"))]:
                raise TightboxError(causes[0]) from error
            raise


@contextmanager
def meet(meeting: Path, device_name: str | None, rank: int, size: int) -> Iterator[Team]:
    """Processes of one machine meet through a file, which opens no port to the network."""
    (meeting / f"{rank}.ready").touch()
    store = distributed.FileStore(str(meeting / "store"), size)
    with joined(device_name, rank, size, store=store, rank=rank, world_size=size) as team:
        yield team


@contextmanager
def _on_loopback() -> Iterator[None]:
    interfaces = [name for _, name in socket.if_nameindex() if name in ("lo", "lo0")]
    unset = {variable: interfaces[0] for variable in _INTERFACE_VARIABLES if interfaces and variable not in os.environ}
    os.environ.update(unset)
    try:
        yield
    finally:
        for variable in unset:
            del os.environ[variable]


@contextmanager
def _helper(meeting: Path, rank: int, size: int, threads: int) -> Iterator[subprocess.Popen[bytes]]:
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", "tightbox.training.helper", str(meeting), str(rank), str(size)],
        env={**os.environ, "OMP_NUM_THREADS": str(threads), "PYTHONPATH": os.pathsep.join(sys.path)},
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        start_new_session=True,  # Ctrl-C reaches the leader, who stops everyone at the same step
    )
    try:
        yield process
    finally:
        process.kill()
        process.communicate()


def _brief(helpers: list[subprocess.Popen[bytes]], job: object, meeting: Path) -> None:
    """Hand out the job and wait for every helper, as the rendezvous itself would not notice one that has died."""
    for helper in helpers:
        assert helper.stdin
        with suppress(BrokenPipeError):
            helper.stdin.write(pickle.dumps(job))
            helper.stdin.flush()
    while len(list(meeting.glob("*.ready"))) < len(helpers):
        if any(helper.poll() is not None for helper in helpers):
            raise LostProcessError("One of the processes for --devices ended as it started. Is there memory for all?")
        time.sleep(0.05)
