"""Importing torch and its companions without the garbage collector's help."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Modules live for good, yet the collector would search them again and again, for a sixth of the import's time."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    modules = len(sys.modules)
    try:
        yield
    finally:
        if len(sys.modules) > modules and not gc.get_freeze_count():
            gc.freeze()  # these two move what is new to the oldest generation, unsearched
            gc.unfreeze()
        gc.enable()
