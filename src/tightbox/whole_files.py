"""Writing a file so that it is never seen half written."""

import os
from pathlib import Path


def partial_of(path: Path) -> Path:
    """Where the file is until it is whole. Only a killed process leaves one behind."""
    return path.with_name(f".{path.name}.partial")


def write_whole(path: Path, content: bytes) -> None:
    """Write beside the file and then rename, so that a crash or a full disk leaves the old file whole."""
    partial = partial_of(path)
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        error.filename = str(path)  # a full disk names no file
        raise
    finally:
        partial.unlink(missing_ok=True)
