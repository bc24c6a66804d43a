"""From a network to an ONNX graph on canvases, by recording the network's own forward pass."""

import io
import warnings
from typing import cast

import numpy as np
import onnx
import onnx_ir
import torch
from numpy.typing import NDArray
from onnx_ir.passes import common
from torch import Tensor, nn

from tightbox.bvr.geometry import fix_maps_for_good
from tightbox.exporting.operators import OPSET, translations
from tightbox.exporting.photos import FLOORED_THRESHOLD
from tightbox.inference.exports.parts import CANVASES, DETECTING, REFINING, ROUGH_BOXES, SIZES
from tightbox.models.tight import TightDetector
from tightbox.nn.detector import Detector
from tightbox.nn.folding import fold_norms_for_good


class _Tapped(nn.Module):
    """Detects, and has a `tight` model also refine the boxes that entered its refiner, which names a place to cut.

    All that the two passes have in common is merged afterwards.
    """

    def __init__(self, network: Detector) -> None:
        super().__init__()
        self.network = network
        self.refiner: nn.Module | None = getattr(network, "refiner", None)
        self.names = [*DETECTING.outputs, *([ROUGH_BOXES.name, *REFINING.outputs] if self.refiner else [])]

    def forward(self, images: Tensor, sizes: Tensor, threshold: Tensor) -> tuple[Tensor | None, ...]:
        if self.refiner is None:
            return tuple(self.network(images, sizes, threshold))
        rough: list[Tensor] = []
        with self.refiner.register_forward_pre_hook(lambda _, inputs: rough.append(inputs[-1])):
            found = self.network(images, sizes, threshold)
        return *found, rough[0], *cast(TightDetector, self.network).refine(images, sizes, rough[0])


def trace(network: Detector, canvases: NDArray[np.uint8]) -> onnx.ModelProto:
    """The graph for any batch, canvas and threshold. The network can no longer be trained or saved."""
    fold_norms_for_good(network.eval().requires_grad_(False))
    fix_maps_for_good(network)
    tapped, written = _Tapped(network).eval(), io.BytesIO()
    axes = {
        port.name: {axis: size for axis, size in enumerate(port.shape) if isinstance(size, str)}
        for port in (CANVASES, SIZES, FLOORED_THRESHOLD)
    }
    torch._C._jit_set_onnx_log_enabled(False)  # or a failure would print the whole graph among the results
    # The newer exporter must prove things of every size that depends on values, which NMS and RoIAlign defeat.
    # The tracer warns of each constant in the network; the comparison with the source tells if one mattered.
    with translations(), warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            tapped,
            (torch.from_numpy(canvases), torch.tensor([canvases.shape[1:3]] * len(canvases)), torch.tensor(0.0)),
            written,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=OPSET,
            input_names=list(axes),
            output_names=tapped.names,
            dynamic_axes=axes,
        )
    return _tidied(onnx.load_model_from_string(written.getvalue()))


def _tidied(model: onnx.ModelProto) -> onnx.ModelProto:
    """Without the repeats that tracing leaves, which a runtime would otherwise weed out at every start."""
    tidy = onnx_ir.passes.Sequential(
        common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        common.IdentityEliminationPass(),
        common.DeduplicateInitializersPass(),
        common.CommonSubexpressionEliminationPass(),
        common.RemoveUnusedNodesPass(),
    )
    model = onnx_ir.to_proto(tidy(onnx_ir.from_proto(model)).model)
    del model.graph.value_info[:]
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")  # these may be the example's
    return model
