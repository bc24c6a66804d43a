"""The steps of an export, in order. Nothing reaches its destination until the last."""

import logging
import tempfile
from pathlib import Path

import onnx
from msgspec.structs import replace

from tightbox.datasets import Dataset
from tightbox.errors import TightboxError
from tightbox.exporting.choosing import Int8Outcome, Judge, choose_int8
from tightbox.exporting.comparing import compare, trial_photos
from tightbox.exporting.photos import for_photos
from tightbox.exporting.tracing import trace
from tightbox.exporting.writing import move_export, write_graph
from tightbox.inference import Model
from tightbox.inference.exports.backend import load_export, open_export
from tightbox.inference.exports.openvino_file import is_openvino
from tightbox.inference.files import Progress
from tightbox.models.build import build
from tightbox.models.saving import load_network
from tightbox.nn.detector import Detector
from tightbox.spec import ModelSpec

logger = logging.getLogger(__name__)


def write_export(
    source: Path, spec: ModelSpec, out: Path, dataset: Dataset | None, progress: Progress | None
) -> tuple[int, int, Int8Outcome | None]:
    """Returns how many boxes were compared with the source, how many agreed, and what int8 changed."""
    judge = None if dataset is None else Judge(dataset, spec, progress)
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", suffix=".partial", dir=out.parent) as folder:
        draft = Path(folder, out.name)
        graph = _graph_of(source, spec)

        def write(graph: onnx.ModelProto) -> Path:
            write_graph(for_photos(graph, spec), draft)
            return draft

        def try_out(graph: onnx.ModelProto) -> Model:
            return load_export(write(graph), "cpu")

        compared, agreeing = compare(open_export(write(graph), "cpu"), _without_floor(source, spec))
        int8 = choose_int8(graph, judge, try_out, is_openvino(out)) if judge else None
        move_export(draft, out)
    if spec.tile:
        logger.info("This model learnt from %d px tiles. tightbox cuts them; other programs must too.", spec.tile)
    return compared, agreeing, int8


def _graph_of(source: Path, spec: ModelSpec) -> onnx.ModelProto:
    try:
        return trace(_without_floor(source, spec), trial_photos(1, 96, 128))
    except RuntimeError as error:  # any timm model may be the backbone, with operators that ONNX lacks
        cause = str(error).strip().partition("\n")[0][:300]
        raise TightboxError(
            f"{source} can't be exported: {cause} If its backbone ({spec.architecture.backbone}) is the cause, "
            "train with a convolutional one."
        ) from error


def _without_floor(source: Path, spec: ModelSpec) -> Detector:
    """The graph applies the score floor apart from the network. Without it, any picture gives boxes to compare."""
    network = build(replace(spec, architecture=replace(spec.architecture, score_floor=0.0)))
    network.load_state_dict(load_network(source)[0].state_dict())
    return network.eval()
