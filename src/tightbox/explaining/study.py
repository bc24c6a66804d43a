"""Gathering what the buckets do while a split is evaluated, for the report."""

import numpy as np

from tightbox.datasets import Split
from tightbox.evaluation.bucket_study import BucketStudy, Placements
from tightbox.evaluation.sweep import Floats
from tightbox.explaining.explanation import can_look_inside
from tightbox.inference import Model
from tightbox.inference.overlap import area, intersection, iou
from tightbox.inference.plan import Plan

MOST_PASSES = 100  # through the network; they give thousands of sides, and the memory stays bounded


class BucketWatch:
    """Evaluate `model` in place of the one given. It watches the buckets on a sample of the images meanwhile."""

    def __init__(self, model: Model, split: Split, tile: bool | int | None) -> None:
        self.model, self._probe = model, None
        if can_look_inside(model):
            from tightbox.explaining.probe import Probe

            self._objects = objects = _sample(split, Plan.choose(model.spec, 0.0, tile, tta=False))
            probe = Probe(model, lambda source: str(source) in objects)
            if probe.buckets:
                self.model = self._probe = probe

    def study(self) -> BucketStudy | None:
        """Of what it has seen. None if there are no buckets to be seen."""
        if self._probe is None or self._probe.buckets is None:
            return None
        no_boxes, no_buckets = np.zeros((0, 4)), np.zeros((0, 4, self._probe.buckets.count))
        parts, nearest = [Placements(no_boxes, no_buckets, no_buckets, no_boxes, no_boxes)], [no_boxes]
        for source, view, placed, _ in self._probe.sightings:
            window = np.array(view.window)
            visible = intersection(self._objects[str(source)], window)
            visible = visible[area(visible) > 0]
            if placed and len(visible):
                parts.append(placed._replace(boxes=intersection(placed.boxes, window)))  # as every model clips them
                nearest.append(visible[iou(placed.priors[:, None], visible).argmax(1)])
        return BucketStudy(Placements.join(parts), np.concatenate(nearest), len(self._objects))


def _sample(split: Split, plan: Plan) -> dict[str, Floats]:
    """The objects of a seeded choice among the images that have some, by the image's path."""
    truth, objects, passes = split.truth, {}, 0
    for place in np.random.default_rng(0).permutation(np.unique(truth.owners[~truth.crowd])).tolist():
        sample = truth[place]
        objects[str(split.paths[place])] = sample.objects.exact_boxes[~sample.objects.crowd]
        passes += len(plan.views(sample.height, sample.width))
        if passes >= MOST_PASSES:
            break
    return objects
