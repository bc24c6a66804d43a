"""The worst images and the loosest boxes, as pictures."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tightbox.datasets import Sample
from tightbox.errors import TightboxError
from tightbox.evaluation.outcome import Outcome
from tightbox.evaluation.sweep import Floats
from tightbox.images import read_image
from tightbox.inference.overlap import iou
from tightbox.pages import Outline, Picture, picture

WORST_IMAGES, LOOSEST_BOXES = 9, 6
MOST_OUTLINES = 300  # of each kind in a picture
MOST_CAPTIONS = 4  # of each kind of mistake; more would hide the image
_CLOSE_UP_SIDE, _CLOSE_UP_ROOM = 320, 1.3
_BLANK_GREY = 70


@dataclass(frozen=True)
class Card:
    picture: Picture
    file: str
    note: str
    is_blank: bool  # the image could not be read, so the boxes lie on grey


def worst_images(outcome: Outcome) -> list[Card]:
    """By false alarms and missed objects; between equals, by how loose the other boxes are."""
    results, truth = outcome.scored.results, outcome.scored.split.truth
    owners = results.images[outcome.hits], results.images[outcome.false_alarms], truth.owners[outcome.missed]
    mistakes = np.bincount(np.concatenate(owners[1:]), minlength=len(truth))
    looseness = np.bincount(owners[0], 1 - iou(*outcome.pairs()), len(truth))
    cards = []
    for place in np.lexsort([-looseness, -mistakes])[: min(WORST_IMAGES, np.count_nonzero(mistakes))].tolist():
        hits, alarms, missed = (
            rows[owner == place]
            for rows, owner in zip((outcome.hits, outcome.false_alarms, outcome.missed), owners, strict=True)
        )
        note = f"{len(hits)} found, {len(missed)} missed, {len(alarms)} false alarm{'s' * (len(alarms) != 1)}"
        cards.append(_card(truth[place], _outlines(outcome, truth[place], hits, alarms, missed), note))
    return cards


def _outlines(
    outcome: Outcome, sample: Sample, hits: NDArray[np.int64], alarms: NDArray[np.int64], missed: NDArray[np.int64]
) -> list[Outline]:
    scored = outcome.scored
    results, objects, names = scored.results, scored.split.truth.objects, scored.dataset.names
    hits, missed = hits[:MOST_OUTLINES], missed[:MOST_OUTLINES]
    alarms = alarms[np.argsort(-results.scores[alarms], kind="stable")][:MOST_OUTLINES]
    crowds = sample.objects.exact_boxes[sample.objects.crowd][:MOST_OUTLINES]
    outlines = [Outline(box, "white", dashed=True) for box in crowds.tolist()]
    outlines += [
        Outline(box, "green", dashed=True) for box in objects.exact_boxes[scored.curves.objects[hits]].tolist()
    ]
    outlines += [Outline(box, "blue") for box in results.corners(hits).tolist()]
    boxes = results.corners(alarms).tolist()
    for row, box, is_named in zip(alarms, boxes, _to_name(results.labels[alarms]), strict=True):
        outlines.append(Outline(box, "red", f"{names[results.labels[row]]} {results.scores[row]:.2f}" * is_named))
    for row, is_named in zip(missed, _to_name(objects.labels[missed]), strict=True):
        caption = names[objects.labels[row]] * is_named
        outlines.append(Outline(objects.exact_boxes[row].tolist(), "yellow", caption, dashed=True))
    return outlines


def _to_name(labels: NDArray[np.int64]) -> list[bool]:
    """Which boxes get a caption: all of a few, and of many only the first of a class."""
    firsts = np.sort(np.unique(labels, return_index=True)[1])[:MOST_CAPTIONS]
    return [len(labels) <= MOST_CAPTIONS or place in firsts for place in range(len(labels))]


def loosest_boxes(outcome: Outcome) -> list[Card]:
    """Close-ups of the boxes that only just found their object."""
    scored, (boxes, truth) = outcome.scored, outcome.pairs()
    overlaps, cards = iou(boxes, truth), []
    for place in np.argsort(overlaps, kind="stable")[:LOOSEST_BOXES].tolist():
        row, both = outcome.hits[place], np.concatenate([boxes[place], truth[place]]).reshape(4, 2)
        middle, reach = (both.min(0) + both.max(0)) / 2, np.ptp(both, axis=0).max() * _CLOSE_UP_ROOM / 2
        outlines = [Outline(truth[place].tolist(), "green", dashed=True), Outline(boxes[place].tolist(), "blue")]
        note = f"IoU {overlaps[place]:.2f}, {scored.dataset.names[scored.results.labels[row]]}"
        sample = scored.split[int(scored.results.images[row])]
        cards.append(_card(sample, outlines, note, np.append(middle - reach, middle + reach)))
    return cards


def _card(sample: Sample, outlines: list[Outline], note: str, window: Floats | None = None) -> Card:
    try:
        image = read_image(sample.path)
    except TightboxError:
        # Results can be scored against a COCO file alone, whose sizes may be missing or huge.
        if window is None:
            reach = np.max([outline.box[2:] for outline in outlines], axis=0)
            window = np.append([0, 0], (sample.width, sample.height) if sample.width > 1 else reach)
        left, top, right, bottom = (round(side) for side in window.tolist())
        grey = picture(np.full((1, 1, 3), _BLANK_GREY, np.uint8), [])
        blank = Picture(grey.uri, left, top, max(right - left, 1), max(bottom - top, 1), outlines)
        return Card(blank, sample.path.name, note, is_blank=True)
    shown = picture(image, outlines) if window is None else picture(image, outlines, window.tolist(), _CLOSE_UP_SIDE)
    return Card(shown, sample.path.name, note, is_blank=False)
