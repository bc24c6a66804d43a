"""Gathering what the buckets do on a split, for the report."""

import numpy as np

from tightbox.datasets import Split
from tightbox.evaluation.bucket_study import BucketStudy, Placements
from tightbox.explaining.explanation import can_look_inside
from tightbox.images import read_image
from tightbox.inference import Model
from tightbox.inference.files import Progress
from tightbox.inference.overlap import area, intersection, iou
from tightbox.inference.plan import Plan

MOST_PASSES = 100  # through the network; they give thousands of sides, and the report's cost stays bounded


def study_buckets(
    model: Model, split: Split, tile: bool | int | None = None, progress: Progress | None = None
) -> BucketStudy | None:
    """Look at a seeded sample of the images that have objects. None if there are no buckets to be seen."""
    if not can_look_inside(model):
        return None
    from tightbox.explaining.probe import Probe

    probe, plan, truth = Probe(model), Plan.choose(model.spec, 0.0, tile, tta=False), split.truth
    if probe.buckets is None:
        return None
    places = np.random.default_rng(0).permutation(np.unique(truth.owners[~truth.crowd])).tolist()
    buckets = np.zeros((0, 4, probe.buckets.count))
    no_boxes = np.zeros((0, 4))
    parts, nearest, images, passes = [Placements(no_boxes, buckets, buckets, no_boxes, no_boxes)], [no_boxes], 0, 0
    while images < len(places) and passes < MOST_PASSES:
        sample = truth[places[images]]
        image, objects = read_image(sample.path), sample.objects.exact_boxes[~sample.objects.crowd]
        for (view,) in plan.views(*image.shape[:2]):
            window = np.array(view.window)
            visible = intersection(objects, window)
            visible = visible[area(visible) > 0]
            if len(visible) and (placed := probe.look(image, view, 0.0).placements):
                placed = placed._replace(boxes=intersection(placed.boxes, window))  # as every model clips them
                parts.append(placed)
                nearest.append(visible[iou(placed.priors[:, None], visible).argmax(1)])
            passes += 1
        images += 1
        if progress:
            progress(min(passes, MOST_PASSES), min(len(places) * passes // images, MOST_PASSES))
    return BucketStudy(Placements.join(parts), np.concatenate(nearest), images)
