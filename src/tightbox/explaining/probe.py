"""Listening to a network as it predicts. This is the only module that knows where models keep buckets and keys."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from tightbox.bvr.candidates import CandidateEnricher
from tightbox.bvr.keys import select_keys
from tightbox.bvr.pyramid import PyramidEnricher
from tightbox.bvr.regions import RegionPointHead
from tightbox.evaluation.bucket_study import Placements
from tightbox.images import ImageSource
from tightbox.inference.model import Model, _Slot
from tightbox.inference.plan import Plan
from tightbox.inference.views import View
from tightbox.models.backend import TorchBackend
from tightbox.models.dense import DenseHead
from tightbox.models.stage import Stage
from tightbox.nn.localizers import Located
from tightbox.sabl.buckets import Buckets
from tightbox.sabl.refiner import Refiner


class Sighting(NamedTuple):
    """One pass through the network, in the image's pixels."""

    source: ImageSource
    view: View
    placements: Placements | None  # of every box that reached the buckets, each once; None if none did
    keys: NDArray[np.float64] | None  # [3, K, 3] x, y and score of the centres, top-left and bottom-right corners


@dataclass(frozen=True)
class _ListeningBuckets(Buckets):
    calls: list[tuple[Tensor, Tensor]] = field(default_factory=list)

    def decode(self, priors: Tensor, outputs: Tensor) -> Located:
        self.calls.append((priors, outputs))
        return super().decode(priors, outputs)


class Probe(Model):
    """Predicts as `model` does, and keeps a sighting of each pass over the images that are `wanted`.

    It runs a copy that shares the weights, so the model itself can go on serving meanwhile.
    """

    def __init__(self, model: Model, wanted: Callable[[ImageSource], bool] = lambda _: True) -> None:
        assert isinstance(model.backend, TorchBackend)
        network = model.backend.network
        self.buckets, self._wanted = _last_buckets(network), wanted
        self.sightings: list[Sighting] = []
        substitutes: dict[int, Any] = {id(tensor): tensor for tensor in (*network.parameters(), *network.buffers())}
        self._calls: list[tuple[Tensor, Tensor]] = []
        if self.buckets:
            substitutes[id(self.buckets)] = _ListeningBuckets(**asdict(self.buckets), calls=self._calls)
        backend = copy.deepcopy(model.backend, substitutes)
        self._keys: list[tuple[Tensor, Tensor]] = []
        self.has_keys = any(_listen_for_keys(module, self._keys) for module in backend.network.modules())
        super().__init__(backend, model.spec, model.batch_pixels)

    def _run_batch(self, batch: Sequence[_Slot], plan: Plan) -> None:
        others = []
        for slot in batch:
            if self._wanted(slot.job.source) and _is_plain(slot.view, slot.job.size, plan):
                self._run_afresh([slot], plan)  # alone, as a batch pads each image's boxes with ones that mean nothing
                self.sightings.append(self._sighting(slot.job.source, slot.view))
            else:
                others.append(slot)
        if others:
            self._run_afresh(others, plan)

    def _run_afresh(self, batch: Sequence[_Slot], plan: Plan) -> None:
        self._calls.clear()
        self._keys.clear()
        super()._run_batch(batch, plan)

    @torch.inference_mode()
    def _sighting(self, source: ImageSource, view: View) -> Sighting:
        scale, origin = np.divide(view.window.size, view.size)[::-1], np.array(view.window[:2])
        placements = self._placements(np.tile(scale, 2), np.tile(origin, 2)) if self._calls else None
        if not self._keys:
            return Sighting(source, view, placements, None)
        xy, scores = (_array(each[0]) for each in self._keys[-1])
        return Sighting(source, view, placements, np.dstack([xy * scale + origin, scores]))

    def _placements(self, scale: NDArray[np.float64], origin: NDArray[np.int64]) -> Placements:
        assert self.buckets
        priors, outputs = (each.flatten(0, -2) for each in self._calls[-1])
        boxes, confidence = self.buckets.decode(priors, outputs)
        assert confidence is not None
        placed = Placements(
            priors=_array(priors) * scale + origin,
            lines=_array(self.buckets.centerlines(priors)[0]) * scale[:, None] + origin[:, None],
            chances=_array(self.buckets.split(outputs)[0].softmax(-1)),
            boxes=_array(boxes) * scale + origin,
            confidence=_array(confidence),
        )
        return placed.at(np.unique(placed.priors, axis=0, return_index=True)[1])  # a prior can serve several classes


def _is_plain(view: View, image_size: tuple[int, int], plan: Plan) -> bool:
    """Whether the network would be shown this without multi-scale testing too."""
    return not plan.tta or [View(view.window, view.size, view.flipped)] in replace(plan, tta=False).views(*image_size)


def _array(tensor: Tensor) -> NDArray[np.float64]:
    return tensor.cpu().double().numpy()


def _last_buckets(network: nn.Module) -> Buckets | None:
    """The buckets that place the final boxes. The paper's alternative, buckets for a centre, are not sides."""
    localizer: object = None
    for module in network.modules():
        if isinstance(module, Refiner):
            localizer = module.buckets
        elif isinstance(module, DenseHead | Stage):
            localizer = module.rules.localization.localizer
    return localizer if type(localizer) is Buckets else None


def _listen_for_keys(module: nn.Module, heard: list[tuple[Tensor, Tensor]]) -> bool:
    """If this module chooses keys, have it tell their [B, 3, K, 2] positions and [B, 3, K] scores."""

    def of_candidates(enricher: Any, inputs: tuple[Any, ...]) -> None:
        _, points, grid, usable, *_ = inputs
        keys = select_keys(points, grid, usable, enricher.keys)
        heard.append((keys.xy, keys.scores))

    def of_pyramid(*inputs: Any) -> Any:
        keys = PyramidEnricher.keys(module, *inputs)  # type: ignore[arg-type]
        heard.append((keys.xy, keys.scores))
        return keys

    def of_regions(_: nn.Module, inputs: tuple[Any, ...], outputs: Any) -> None:
        (keys, found), real = outputs, inputs[2]
        scores = found.points.logits[..., 0].amax(-1).sigmoid().T[None] * real[:, None]
        heard.append((keys.xy, scores.topk(keys.xy.shape[2]).values))

    if isinstance(module, CandidateEnricher):
        module.register_forward_pre_hook(of_candidates)
    elif isinstance(module, PyramidEnricher):
        module.keys = of_pyramid  # type: ignore[method-assign, assignment]
    elif isinstance(module, RegionPointHead):
        module.register_forward_hook(of_regions)
    else:
        return False
    return True
