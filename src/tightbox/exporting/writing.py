"""A finished graph as an ONNX file, or as OpenVINO's pair of files."""

from pathlib import Path

import onnx

from tightbox.errors import TightboxError
from tightbox.inference.exports.openvino_file import CHECKSUM_KEY, checksum, files_of, is_openvino, weights_of
from tightbox.inference.exports.parts import REFINING
from tightbox.inference.exports.runtimes import require
from tightbox.whole_files import written_whole


def write_graph(model: onnx.ModelProto, path: Path) -> None:
    if not is_openvino(path):
        path.write_bytes(model.SerializeToString())
        return
    # OpenVINO keeps only the nodes that lead to an output.
    made = {name for node in model.graph.node for name in node.output}
    model.graph.output.extend(onnx.helper.make_empty_tensor_value_info(n) for n in REFINING.outputs if n in made)
    openvino = require("openvino")
    try:
        converted = openvino.Core().read_model(model.SerializeToString())
    except RuntimeError as error:
        raise TightboxError(f"OpenVINO can't convert this model. Export it to .onnx. It says: {error}") from error
    converted.set_friendly_name(model.producer_name)
    for entry in model.metadata_props:
        converted.set_rt_info(entry.value, entry.key)
    plain = path.with_suffix(".xml")  # the only spelling that it writes
    openvino.serialize(converted, plain, weights_of(path))
    converted.set_rt_info(checksum(weights_of(path).read_bytes()), CHECKSUM_KEY)
    openvino.serialize(converted, plain, weights_of(path))
    plain.replace(path)


def move_export(draft: Path, out: Path) -> None:
    for made, place in zip(files_of(draft), files_of(out), strict=True):
        with written_whole(place) as partial:
            made.replace(partial)
