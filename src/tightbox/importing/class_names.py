"""The classes of an imported model."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from tightbox.errors import TightboxError

logger = logging.getLogger(__name__)

COCO_NAMES = tuple(
    name.replace("_", " ")
    for name in """
    person bicycle car motorcycle airplane bus train truck boat traffic_light fire_hydrant stop_sign parking_meter bench
    bird cat dog horse sheep cow elephant bear zebra giraffe backpack umbrella handbag tie suitcase frisbee skis
    snowboard sports_ball kite baseball_bat baseball_glove skateboard surfboard tennis_racket bottle wine_glass cup fork
    knife spoon bowl banana apple sandwich orange broccoli carrot hot_dog pizza donut cake chair couch potted_plant bed
    dining_table toilet tv laptop mouse remote keyboard cell_phone microwave oven toaster sink refrigerator book clock
    vase scissors teddy_bear hair_drier toothbrush
    """.split()  # noqa: SIM905
)
COCO_IDS = tuple(number for number in range(1, 91) if number not in {12, 26, 29, 30, 45, 66, 68, 69, 71, 83})

Names = Sequence[str] | os.PathLike[str] | str


def choose_classes(
    given: Names | None, stored: tuple[str, ...] | None, count: int
) -> tuple[tuple[str, ...], tuple[int, ...]]:
    """The names and category ids of `count` classes: those given, or else those stored, or else numbers."""
    names = stored if given is None else _read(given)
    if names is None:
        logger.warning(
            "The checkpoint does not name its %d classes, so they are numbered from 0. "
            "To name them, import it with `--names coco` or `--names FILE`.",
            count,
        )
        return tuple(map(str, range(count))), tuple(range(count))
    if len(names) != count or len(set(names)) != count:
        source = "it lists" if given is None else "--names gives"
        raise TightboxError(
            f"its weights are for {count} classes, but {source} {len(names)} names, {len(set(names))} of them "
            "different. Give --names a file with one name a line, in the model's order."
        )
    if tuple(name.replace("_", " ") for name in names) == COCO_NAMES:
        return COCO_NAMES, COCO_IDS
    return names, tuple(range(count))


def _read(given: Names) -> tuple[str, ...]:
    if not isinstance(given, str | os.PathLike):
        return tuple(given)
    if str(given).lower() == "coco":
        return COCO_NAMES
    try:
        text = Path(given).expanduser().read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise TightboxError(
            f"--names {given} cannot be read ({error}). Give `coco`, or a UTF-8 file with one name a line."
        ) from error
    return tuple(line.strip() for line in text.splitlines() if line.strip())
