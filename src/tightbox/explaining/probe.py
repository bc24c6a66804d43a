"""Listening to a network as it predicts. This is the only module that knows where models keep buckets and keys."""

import copy
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from tightbox.bvr.candidates import CandidateEnricher
from tightbox.bvr.keys import select_keys
from tightbox.bvr.pyramid import PyramidEnricher
from tightbox.bvr.regions import RegionPointHead
from tightbox.detections import Detections
from tightbox.evaluation.bucket_study import Placements
from tightbox.inference import Model
from tightbox.inference.views import View
from tightbox.models.backend import TorchBackend
from tightbox.models.dense import DenseHead
from tightbox.models.stage import Stage
from tightbox.nn.localizers import Located
from tightbox.sabl.buckets import Buckets
from tightbox.sabl.refiner import Refiner


class Sighting(NamedTuple):
    """One pass through the network, in the image's pixels."""

    detections: Detections
    placements: Placements | None  # of every box that reached the buckets, each once; None if none did
    keys: NDArray[np.float64] | None  # [3, K, 3] x, y and score of the centres, top-left and bottom-right corners


@dataclass(frozen=True)
class _ListeningBuckets(Buckets):
    calls: list[tuple[Tensor, Tensor]] = field(default_factory=list)

    def decode(self, priors: Tensor, outputs: Tensor) -> Located:
        self.calls.append((priors, outputs))
        return super().decode(priors, outputs)


class Probe:
    """Runs a copy of the model that shares its weights, so the model itself can go on serving meanwhile."""

    def __init__(self, model: Model) -> None:
        assert isinstance(model.backend, TorchBackend)
        network = model.backend.network
        self.spec, self.buckets = model.spec, _last_buckets(network)
        substitutes: dict[int, Any] = {id(tensor): tensor for tensor in (*network.parameters(), *network.buffers())}
        self._calls: list[tuple[Tensor, Tensor]] = []
        if self.buckets:
            substitutes[id(self.buckets)] = _ListeningBuckets(**asdict(self.buckets), calls=self._calls)
        self._backend = copy.deepcopy(model.backend, substitutes)
        self._keys: list[tuple[Tensor, Tensor]] = []
        self.has_keys = any(_listen_for_keys(module, self._keys) for module in self._backend.network.modules())

    @torch.inference_mode()
    def look(self, image: NDArray[np.uint8], view: View, floor: float) -> Sighting:
        self._calls.clear()
        self._keys.clear()
        canvas = view.render(image, self.spec.preprocessing)
        boxes, scores, labels = (each[0] for each in self._backend.run(canvas[None], np.array([view.size]), floor))
        found = view.restore(Detections(boxes, scores, labels, self.spec.names)[scores > 0])
        scale, origin = np.divide(view.window.size, view.size)[::-1], np.array(view.window[:2])
        keys = None
        if self._keys:
            xy, key_scores = (_array(each[0]) for each in self._keys[-1])
            keys = np.dstack([xy * scale + origin, key_scores])
        return Sighting(found, self._placements(np.tile(scale, 2), np.tile(origin, 2)) if self._calls else None, keys)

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
