"""Writing a file so that it is never seen half written."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def partial_of(path: Path) -> Path:
    """Where `write_whole` keeps the file until it is whole. Only a killed process leaves one behind."""
    return path.with_name(f".{path.name}.partial")


@contextmanager
def written_whole(path: Path, partial: Path | None = None) -> Iterator[Path]:
    """A hidden path to write to, which becomes `path` if the block ends well. Otherwise the old file stays whole.

    By default its name is one that no other writer has, with the suffix by which libraries choose a format.
    """
    partial = partial or path.with_name(f".{os.urandom(6).hex()}.partial{path.suffix}")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if error.filename in (None, str(partial)):  # a full disk names no file
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_whole(path: Path, content: bytes) -> None:
    with written_whole(path, partial_of(path)) as partial:
        partial.write_bytes(content)
