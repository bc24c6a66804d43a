"""Comparing an export with its source, at other sizes, batches and thresholds than it was traced with."""

import cv2
import numpy as np
import torch
from msgspec.structs import replace
from numpy.typing import NDArray

from tightbox.detections import Detections
from tightbox.errors import TightboxError
from tightbox.exporting.photos import FLOORED_THRESHOLD, WHOLE
from tightbox.inference import Model
from tightbox.inference.exports.parts import REFINING, ExportFile
from tightbox.models.backend import TorchBackend
from tightbox.nn.detector import Detector

# Rounding can reorder nearly equal scores, and so change a few of the boxes that suppression keeps.
LEAST_AGREEMENT = 0.9
PIXEL_TOLERANCE, SCORE_TOLERANCE = 0.1, 0.01
NARROWEST = 200  # pixels across a trial photo, which keeps a large model's trial short


def trial_photos(count: int, height: int, width: int) -> NDArray[np.uint8]:
    """Blocks and blots of colour. The grain keeps any two cells from scoring the same."""
    random = np.random.default_rng(0)
    photos = []
    for _ in range(count):
        blots = cv2.resize(random.uniform(0, 110, (9, 9, 3)), (width, height), interpolation=cv2.INTER_CUBIC)
        blocks = cv2.resize(random.uniform(0, 130, (4, 5, 3)), (width, height), interpolation=cv2.INTER_NEAREST)
        photos.append(blots + blocks + random.uniform(0, 15, blots.shape))
    return np.stack(photos).clip(0, 255).astype(np.uint8)


def compare(file: ExportFile, network: Detector) -> tuple[int, int]:
    """How many boxes were compared and how many agree. `network` is the source without its score floor."""
    source = Model(TorchBackend(network, torch.device("cpu")), replace(file.spec, tile=None))
    trials = [_detecting(file, source)]
    if getattr(network, "refiner", None) is not None:
        trials.append(_refining(file, source))
    for agrees in trials:
        if not agrees.size or agrees.mean() < LEAST_AGREEMENT:
            raise TightboxError(
                f"The export of this {file.spec.name} does not match its source: {agrees.sum()} of {agrees.size} "
                "trial boxes agree. Nothing was written. Check that the model predicts, and try the other format."
            )
    return sum(agrees.size for agrees in trials), sum(int(agrees.sum()) for agrees in trials)


def _detecting(file: ExportFile, source: Model) -> NDArray[np.bool_]:
    # These photos have the model's own size, so both sides see the same pixels.
    sides = file.spec.preprocessing
    long, short = sides.long_side, min(sides.long_side * 3 // 5, sides.short_side or NARROWEST, NARROWEST)
    whole = file.compile(WHOLE._replace(inputs=(*WHOLE.inputs, FLOORED_THRESHOLD)))
    agrees, threshold = [], 0.0
    for photos in (trial_photos(2, short, long), trial_photos(1, long, short)):
        expected = source.predict(list(photos), threshold)
        outputs = whole([photos, *[np.array(threshold, np.float32)] * 2])
        for wanted, boxes, scores, labels in zip(expected, *outputs, strict=True):
            found = Detections(boxes, scores, labels, source.names)[scores > 0]
            agrees += [_are_among(wanted, found), np.zeros(max(0, len(found) - len(wanted)), bool)]
        threshold = float(expected[0].scores.min(initial=1)) * 0.9
    return np.concatenate(agrees)


def _are_among(wanted: Detections, found: Detections) -> NDArray[np.bool_]:
    same_score = np.isclose(wanted.scores[:, None], found.scores, rtol=SCORE_TOLERANCE, atol=0)
    same_place = np.abs(wanted.boxes[:, None] - found.boxes).max(-1, initial=0) < PIXEL_TOLERANCE
    same_box = same_place & (wanted.labels[:, None] == found.labels)
    # Among equal scores, which a barely trained model gives, each runtime makes its own choice.
    is_tied = np.isclose(wanted.scores[:, None], wanted.scores, rtol=1e-6, atol=0).sum(1) > 1
    return (same_score & (same_box | is_tied[:, None])).any(1)


def _refining(file: ExportFile, source: Model) -> NDArray[np.bool_]:
    canvases, sizes = trial_photos(2, 160, 96), np.array([[160, 96]] * 2)
    corners = np.random.default_rng(0).uniform(0, 45, (2, 10, 4))
    boxes = (corners + np.array([0, 0, 50, 100])).astype(np.float32)
    wanted, wanted_confidence = source.backend.refine(canvases, sizes, boxes)
    found, confidence = file.compile(REFINING)([canvases, sizes, boxes])
    agrees = (np.abs(wanted - found) < PIXEL_TOLERANCE) & (np.abs(wanted_confidence - confidence) < SCORE_TOLERANCE)
    return agrees.all(-1).ravel()
