"""The images and videos that paths, folders and patterns stand for, and a distinct name for each."""

import glob
import logging
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from tightbox.errors import TightboxError
from tightbox.images import is_image_name, walk
from tightbox.videos import is_video_name

logger = logging.getLogger(__name__)


def find_sources(sources: Iterable[str | os.PathLike[str]], videos: bool = False) -> list[Path]:
    """Every file named, once each, in the order given. Folders are searched to any depth.

    A folder or a pattern gives its videos only if it has no images, or if `videos` is true.
    """
    paths: dict[Path, Path] = {}
    passed_over: set[Path] = set()
    for source in sources:
        found = _expand(Path(source).expanduser())
        images = [path for path in found if not is_video(path)]
        if images and not videos:
            passed_over.update(map(absolute, filter(is_video, found)))
            found = images
        for path in found:
            paths.setdefault(absolute(path), path)
    if not paths:
        raise TightboxError("No images were given. Name images, videos, folders or patterns.")
    if left := len(passed_over - paths.keys()):
        logger.info("Videos among the images are passed over (%d). --videos includes them.", left)
    return list(paths.values())


def is_video(path: Path) -> bool:
    return is_video_name(path.name)


def as_text(path: Path) -> str:
    """A file's name need not be valid UTF-8."""
    return path.as_posix().encode(errors="backslashreplace").decode()


def absolute(path: Path) -> Path:
    """Without following links, so that a linked image keeps the name that its dataset knows it by."""
    return Path(os.path.normpath(path.absolute()))


def _expand(source: Path) -> list[Path]:
    if source.is_file():
        return [source]
    if source.is_dir():
        matches = [source]
    elif glob.escape(str(source)) != str(source):
        matches = sorted(map(Path, glob.glob(str(source), recursive=True)))  # noqa: PTH207 (Path.glob takes no root)
    else:
        raise TightboxError(f"There is no file or folder at {source}. Check the path.")
    found = [path for path in matches if _is_media(path.name) and path.is_file()]
    if all(map(is_video, found)):
        found += [path for folder in matches if folder.is_dir() for path in _media_in(folder)]
    if not found:
        raise TightboxError(f"There are no images or videos in {source}. Name some, or a folder that holds some.")
    return found


def _is_media(name: str) -> bool:
    return is_image_name(name) or is_video_name(name)


def _media_in(folder: Path) -> list[Path]:
    return [Path(parent, name) for parent, names in walk(folder) for name in names if _is_media(name)]


def output_paths(sources: Sequence[Path], folder: Path, image_suffix: str, video_suffix: str) -> dict[Path, Path]:
    """A path in `folder` for each source, laid out as the sources are below the folder that they share.

    Images that differ only in their suffix keep it: `a.png` and `a.jpg` give `a.png.txt` and `a.jpg.txt`.
    """
    full = [absolute(source) for source in sources]
    root = os.path.commonpath([path.parent for path in full])
    relative = [path.relative_to(root) for path in full]
    suffixes = [video_suffix if is_video(path) else image_suffix for path in relative]
    plain = [f"{path.with_suffix('')}{suffix}" for path, suffix in zip(relative, suffixes, strict=True)]
    uses = Counter(map(str.casefold, plain))  # some file systems ignore case
    taken: set[str] = set()
    targets = {}
    for source, path, suffix, name in zip(sources, relative, suffixes, plain, strict=True):
        stem = str(path) if uses[name.casefold()] > 1 else name.removesuffix(suffix)
        while (stem + suffix).casefold() in taken:
            stem += "_"
        taken.add((stem + suffix).casefold())
        targets[source] = folder / (stem + suffix)
    return targets
