"""Choosing and preparing the hardware."""

import ctypes
import platform

import torch

from tightbox.errors import TightboxError

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def choose_device(name: str | None = None) -> torch.device:
    """The named device, or else the fastest kind that this machine has."""
    offered = ["cpu"]
    if torch.backends.mps.is_available():
        offered.insert(0, "mps")
    if torch.cuda.is_available():
        offered = ["cuda", *(f"cuda:{index}" for index in range(torch.cuda.device_count())), *offered]
    if name is not None and name not in offered:
        raise TightboxError(f"This machine has no device {name!r}. Choose from: {', '.join(offered)}.")
    return torch.device(name or offered[0])


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks instead of returning them to the system.

    By default every feature map is mapped afresh and faulted in page by page, which can cost as much as the
    convolutions themselves.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 2**28)
        libc.mallopt(M_TRIM_THRESHOLD, 2**30)
