"""The one inference path: decode, resize, run the backend, filter, scale back."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, overload

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tightbox.detections import Detections
from tightbox.errors import TightboxError
from tightbox.images import ImageSource, to_rgb
from tightbox.inference.backend import Backend
from tightbox.inference.given_boxes import read_boxes
from tightbox.inference.plan import Plan
from tightbox.inference.refining import check_refining, refine_boxes
from tightbox.inference.threads import map_ahead
from tightbox.inference.views import View
from tightbox.spec import ModelSpec

logger = logging.getLogger(__name__)

CPU_BATCH_PIXELS = 8 * 384 * 384
GPU_BATCH_PIXELS = 16 * 640 * 640
_MOST_WAITING_IMAGES = 32


@dataclass(frozen=True)
class Prediction:
    """The outcome for one image of a stream. One that could not be read has an `error`, no size and no boxes."""

    source: ImageSource
    height: int
    width: int
    detections: Detections
    error: TightboxError | None = None


@dataclass
class _Job:
    """An image on its way through the network."""

    source: ImageSource
    size: tuple[int, int] = (0, 0)
    views: list[list[View]] = field(default_factory=list)
    canvases: Iterator[tuple[View, NDArray[np.uint8]]] = field(default_factory=lambda: iter(()))
    found: dict[int, Detections] = field(default_factory=dict)
    error: TightboxError | None = None

    @property
    def is_done(self) -> bool:
        return len(self.found) == sum(map(len, self.views))


class _Slot(NamedTuple):
    job: _Job
    place: int
    view: View
    canvas: NDArray[np.uint8]


class Model:
    """A detector, ready to use. `batch_pixels` bounds the canvases that go through the backend together."""

    def __init__(self, backend: Backend, spec: ModelSpec, batch_pixels: int = CPU_BATCH_PIXELS) -> None:
        self.backend = backend
        self.spec = spec
        self.batch_pixels = batch_pixels
        self._has_told_of_cap = False

    def __repr__(self) -> str:
        return f"<Model {self.spec.name}: {len(self.names)} classes, size {self.spec.preprocessing.long_side}>"

    @property
    def names(self) -> tuple[str, ...]:
        return self.spec.names

    @overload
    def predict(  # type: ignore[overload-overlap]  # an array is iterable too
        self, source: ImageSource, threshold: float | None = ..., *, tile: bool | int | None = ..., tta: bool = ...
    ) -> Detections: ...

    @overload
    def predict(
        self,
        source: Iterable[ImageSource],
        threshold: float | None = ...,
        *,
        tile: bool | int | None = ...,
        tta: bool = ...,
    ) -> list[Detections]: ...

    def predict(
        self,
        source: ImageSource | Iterable[ImageSource],
        threshold: float | None = None,
        *,
        tile: bool | int | None = None,
        tta: bool = False,
    ) -> Detections | list[Detections]:
        """Find objects in a path, a PIL image or an RGB array; a list of them gives a list. Best boxes come first.

        `threshold` is the lowest score kept, by default the model's own. `tile` is True, False or a tile's side
        in the image's pixels; by default a model tiles if it was trained on tiles. `tta` also looks at other
        scales and at the mirror image.
        """
        plan = Plan.choose(self.spec, threshold, tile, tta)
        if isinstance(source, str | bytes | os.PathLike | Image.Image | np.ndarray) or not isinstance(source, Iterable):
            return _detections(next(self._run([_prepare(plan, source)], plan)))
        return [_detections(prediction) for prediction in self.stream(source, threshold, tile=tile, tta=tta)]

    def stream(
        self,
        sources: Iterable[ImageSource],
        threshold: float | None = None,
        *,
        tile: bool | int | None = None,
        tta: bool = False,
    ) -> Iterator[Prediction]:
        """`predict` for any number of images, in order and in flat memory. An unreadable one does not stop it."""
        if isinstance(sources, str | os.PathLike):
            raise TightboxError(f"A stream takes images, not one path. For a folder, use tightbox.predict: {sources}.")
        plan = Plan.choose(self.spec, threshold, tile, tta)
        # A job with many views holds its whole image, so few of those are read ahead.
        depth = None if plan.tile or plan.tta else _MOST_WAITING_IMAGES // 2
        return self._run(map_ahead(partial(_prepare, plan), sources, depth), plan)

    def refine(self, source: ImageSource, boxes: Any, *, margin: float = 0.0) -> Detections:
        """Tighten the boxes of one image, whatever their class. Their count and order stay.

        `boxes` are [N, 4] xyxy in the image's pixels, or the results of tightbox, supervision or Ultralytics, whose
        scores and classes are kept. The result has a `side_confidence`; a side that the model is unsure of is not
        moved. Boxes that come without scores get their sides' mean confidence.

        `margin` pads every side, within the image: by a share of the box if it is under 1, else by pixels.
        """
        check_refining(self.spec, margin)
        image = to_rgb(source)
        given = read_boxes(boxes, *image.shape[:2])
        tight, confidence = refine_boxes(self.backend, self.spec, image, given.boxes, margin)
        scores = confidence.mean(1) if given.scores is None else given.scores
        return Detections(tight.astype(np.float32), scores, given.labels, given.names, confidence)

    def _run(self, jobs: Iterable[_Job], plan: Plan) -> Iterator[Prediction]:
        # Normalization layers see the padding, so only canvases of one shape may share a batch.
        batches: dict[tuple[int, ...], list[_Slot]] = defaultdict(list)
        waiting: list[_Job] = []
        for job in jobs:
            waiting.append(job)
            for place, (view, canvas) in enumerate(job.canvases):
                batch = batches[canvas.shape]
                batch.append(_Slot(job, place, view, canvas))
                if (len(batch) + 1) * canvas.shape[0] * canvas.shape[1] > self.batch_pixels:
                    self._run_batch(batches.pop(canvas.shape), plan)
            while batches and len(waiting) >= _MOST_WAITING_IMAGES:
                self._run_batch(batches.popitem()[1], plan)
            while waiting and waiting[0].is_done:
                yield _finish(waiting.pop(0), plan)
        for batch in batches.values():
            self._run_batch(batch, plan)
        for job in waiting:
            yield _finish(job, plan)

    def _run_batch(self, batch: Sequence[_Slot], plan: Plan) -> None:
        canvases = np.stack([slot.canvas for slot in batch])
        sizes = np.array([slot.view.size for slot in batch], np.int64)
        outputs = self.backend.run(canvases, sizes, plan.score_floor)
        for slot, boxes, scores, labels in zip(batch, *outputs, strict=True):
            kept = (scores > 0) & (scores >= plan.score_floor)
            found = Detections(boxes[kept], scores[kept].astype(np.float32), labels[kept].astype(np.int64), self.names)
            self._tell_of_cap(found, plan)
            slot.job.found[slot.place] = slot.view.restore(found)

    def _tell_of_cap(self, found: Detections, plan: Plan) -> None:
        cap = self.spec.architecture.max_detections
        if not self._has_told_of_cap and len(found) >= cap and found.scores.min() >= self.spec.threshold:
            self._has_told_of_cap = True
            logger.warning(
                "An image fills this model's limit of %d boxes, so it may hold more objects. Use %s.",
                cap,
                "smaller tiles" if plan.tile else "tiles (--tile)",
            )


def _prepare(plan: Plan, source: ImageSource) -> _Job:
    try:
        image = to_rgb(source)
    except TightboxError as error:
        return _Job(source, error=error)
    height, width = image.shape[:2]
    views = plan.views(height, width)
    canvases = ((view, view.render(image, plan.spec.preprocessing)) for of_window in views for view in of_window)
    # A lone canvas is made here, in the reading thread, which frees the image. Many are made as they are needed.
    is_lone = len(views) == len(views[0]) == 1
    return _Job(source, (height, width), views, iter(list(canvases)) if is_lone else canvases)


def _finish(job: _Job, plan: Plan) -> Prediction:
    if job.error:
        nothing = Detections(np.zeros((0, 4), np.float32), np.zeros(0, np.float32), np.zeros(0, np.int64), ())
        return Prediction(job.source, 0, 0, nothing, job.error)
    return Prediction(job.source, *job.size, plan.merge(job.views, [job.found[place] for place in sorted(job.found)]))


def _detections(prediction: Prediction) -> Detections:
    if prediction.error:
        raise prediction.error
    return prediction.detections
