"""Choose what to train on and what to score on, and cut a hold-out where a dataset has only one split."""

import hashlib
import logging
import os
import re
from collections import defaultdict
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from tightbox.datasets import layout
from tightbox.datasets.dataset import Dataset, Split
from tightbox.datasets.duplicates import identical_files
from tightbox.datasets.reading import require_sound_labels
from tightbox.errors import TightboxError

logger = logging.getLogger(__name__)

HOLD_OUT_SHARE = 0.2
MAX_HOLD_OUT = 5000


def training_splits(
    dataset: Dataset, *, seed: int = 0, group: str | None = None, validate: bool = True
) -> tuple[Split, Split | None]:
    """The images to train on, and those to validate on: `val`, else `test`, else a hold-out (see `hold_out`)."""
    if "train" not in dataset.splits and len(dataset.splits) > 1:
        raise TightboxError(f"{dataset.root} has val and test splits but none to train on. Rename one to train.")
    name, train = next(iter(dataset.splits.items()))
    if not validate:
        return train, None
    if other := _scoring_split(dataset, but=name):
        reason = "" if other == "val" else ", since there is no labelled val split"
        logger.info("Validating on the %s split (%d images)%s.", other, len(dataset.splits[other]), reason)
        if group is not None:
            logger.warning("No hold-out is cut, so the grouping %r has no effect.", group)
        return train, dataset.splits[other]
    rest, held = hold_out(train, seed=seed, group=group)
    if held is None:
        logger.warning("There is no val or test split, and too few images to hold some out: nothing is validated.")
    else:
        logger.info(
            "There is no val or test split: validating on a hold-out of %d of %d images.", len(held), len(train)
        )
    return rest, held


def evaluation_split(
    dataset: Dataset,
    name: str | None = None,
    *,
    seed: int = 0,
    group: str | None = None,
    covered: Callable[[Split], NDArray[np.int64]] | None = None,
) -> tuple[str, Split]:
    """The named split, else `val`, else `test`, else the hold-out that training cuts with this seed and group.

    `covered` gives the positions of the images in a split that ready-made results speak of. Results that reach
    beyond the hold-out are scored on the whole.
    """
    labelled = _scoring_split(dataset, but="train")
    if name in (None, "hold-out") and labelled is None and "train" in dataset.splits:
        require_sound_labels(dataset, ["train"])
        whole = dataset.splits["train"]
        held = hold_out(whole, seed=seed, group=group)[1]
        if covered and name is None and (held is None or not np.isin(whole.ids[covered(whole)], held.ids).all()):
            chosen, split = "train", whole
            logger.info("There is no val or test split: scoring all %d images.", len(split))
        elif held is None:
            raise TightboxError(f"{dataset.root} has too few images for a hold-out. Score them with --split train.")
        else:
            chosen, split = "hold-out", held
            logger.info(
                "There is no val or test split: scoring training's hold-out of %d images. --split train scores all.",
                len(split),
            )
    else:
        chosen, split = split_named(dataset, name or labelled or next(iter(dataset.splits)))
        require_sound_labels(dataset, [chosen])
        if name is None and chosen != "val":
            logger.info("There is no labelled val split: scoring the %s split.", chosen)
    require_sizes(split)
    return chosen, split


def require_sizes(split: Split, *, as_fractions: bool = False) -> None:
    """Refuse boxes that need an unknown size to become pixels, or fractions. They would be wrong without a word."""
    for position in np.flatnonzero(~split.has_size & (split.counts > 0)).tolist():
        if ((sample := split[position]).objects.exact_boxes.max() <= 1) != as_fractions:
            raise TightboxError(
                f"{sample.path} is missing or damaged, and its labels do not give its size. "
                "Restore it, or name the folder of the images with --images."
            )


def split_named(dataset: Dataset, name: str) -> tuple[str, Split]:
    """A split by any spelling of its name, with its usual one."""
    if (usual := layout.split_called(name) or name) not in dataset.splits:
        raise TightboxError(f"{dataset.root} has no {name} split. It has: {', '.join(dataset.splits)}.")
    return usual, dataset.splits[usual]


def hold_out(split: Split, *, seed: int = 0, group: str | None = None) -> tuple[Split, Split | None]:
    """Set a fifth of the images aside, 5,000 at most. Every class keeps a box to be learnt from.

    Copies of one picture stay together. So do the images of a folder if `group` is "folder", and otherwise those in
    whose file names the regular expression `group` finds the same text (its first group, if it has one).
    """
    groups = _group_images(split.paths, _grouping(group))
    if group is not None and len(groups) < 2:
        raise TightboxError(f"The grouping {group!r} puts every image in one group, so none can be held out.")
    # Ordering by a hash of the name keeps the choice the same on every machine and in every format.
    order = sorted(groups, key=lambda key: hashlib.sha256(os.fsencode(f"{seed}/{key}")).digest())
    candidates = [groups[key] for key in order]
    target = min(max(round(HOLD_OUT_SHARE * len(split)), 1), MAX_HOLD_OUT)
    held = _pick(split, candidates, target, limit=1.5 * target)
    if held is None:  # every group is large
        held = _pick(split, sorted(candidates, key=len), 1, limit=len(split) - 1)
    return (split, None) if held is None else (split.subset(~held), split.subset(held))


def _pick(split: Split, groups: list[list[int]], target: int, limit: float) -> NDArray[np.bool_] | None:
    """Mark groups until `target` images are marked, some of which have boxes."""
    labels = np.where(split.crowd, -1, split.labels)
    remaining = np.bincount(labels[labels >= 0])
    held, count, has_boxes = np.zeros(len(split), bool), 0, False
    for members in groups:
        if count >= target:
            break
        own = np.concatenate([labels[split.offsets[image] : split.offsets[image + 1]] for image in members])
        classes, counts = np.unique(own[own >= 0], return_counts=True)
        would_fill_with_nothing = not has_boxes and not len(classes) and count + len(members) >= target
        if count + len(members) <= limit and not would_fill_with_nothing and (remaining[classes] > counts).all():
            held[members] = True
            count += len(members)
            has_boxes |= bool(len(classes))
            remaining[classes] -= counts
    return held if has_boxes else None


def _scoring_split(dataset: Dataset, but: str) -> str | None:
    labelled = (name for name in ("val", "test") if name in dataset.splits and len(dataset.splits[name].objects))
    return next((name for name in labelled if name != but), None)


def _grouping(group: str | None) -> Callable[[str], str | None]:
    if group is None:
        return lambda path: None
    if group == "folder":
        return os.path.dirname
    try:
        pattern = re.compile(group)
    except re.error as error:
        raise TightboxError(f"The grouping {group!r} is neither 'folder' nor a regular expression ({error}).") from None
    return lambda path: match[min(pattern.groups, 1)] if (match := pattern.search(os.path.basename(path))) else None


def _group_images(paths: list[str], group_of: Callable[[str], str | None]) -> dict[str, list[int]]:
    """The positions of each group's images, under the first of their names."""
    leaders = list(range(len(paths)))

    def leader(position: int) -> int:
        while leaders[position] != position:
            leaders[position] = leaders[leaders[position]]
            position = leaders[position]
        return position

    related = defaultdict(list)
    for position, path in enumerate(paths):
        if (key := group_of(path)) is not None:
            related["group", key].append(position)
        if ".rf." in (name := os.path.basename(path)):  # Roboflow's augmented copies of one photo
            related["photo", name.partition(".rf.")[0]].append(position)
    for first, *others in [*related.values(), *identical_files(paths)]:
        for other in others:
            leaders[leader(other)] = leader(first)
    members = defaultdict(list)
    for position in range(len(paths)):
        members[leader(position)].append(position)
    groups: dict[str, list[int]] = {}
    for positions in members.values():
        name = min(layout.stem_of(paths[position]) for position in positions)
        groups[f"{name}/{len(groups)}" if name in groups else name] = positions
    return groups
