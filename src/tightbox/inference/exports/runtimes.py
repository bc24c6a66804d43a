"""Importing the optional runtimes, with their usage reports turned off."""

import os
from importlib import import_module
from typing import Any

from tightbox.errors import TightboxError
from tightbox.quick_imports import collector_paused

# Both runtimes report by default, and read these as they are imported.
_NO_REPORTS = {"ORT_DISABLE_TELEMETRY": "1", "OPENVINO_TELEMETRY_OPTOUT": "1"}


def require(module: str) -> Any:
    """Import a module of the `onnx` or the `openvino` extra."""
    os.environ.update(_NO_REPORTS)
    try:
        with collector_paused():
            return import_module(module)
    except ImportError as error:
        extra = "openvino" if module.startswith("openvino") else "onnx"
        raise TightboxError(
            f"This needs the {extra} extra, but {module} can't be imported ({error}). "
            f'Install it with `pip install ".[{extra}]"` in tightbox\'s folder.'
        ) from error


def thread_count() -> int:
    """As torch does, follow OMP_NUM_THREADS and stay within the cores allowed. 0 leaves the choice to the runtime."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdecimal():
        return int(asked)
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0
    return 0 if allowed == os.cpu_count() else allowed
