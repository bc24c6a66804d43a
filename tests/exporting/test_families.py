import onnx
import pytest
from exporting.lively import TIGHT, save_lively

import tightbox
from tightbox.exporting import operators
from tightbox.inference.exports import winograd


@pytest.mark.parametrize(
    ("name", "settings", "suffix"),
    [
        ("tight-s", TIGHT | {"bvr": False, "sabl": False}, "onnx"),
        ("retinanet-sabl-bvr", {}, "onnx"),
        ("relationnet++", {}, "onnx"),
        ("faster-rcnn-nl-orm", {}, "xml"),
        ("cascade-rcnn-sabl-bvr", {}, "onnx"),
    ],
)
def test_every_family_matches_its_source_in_standard_operators(tmp_path, monkeypatch, name, settings, suffix):
    if "rcnn" in name:  # as at their full width
        monkeypatch.setattr(winograd, "_pays", lambda shape: tuple(shape[2:]) == (3, 3) and min(shape[:2]) >= 16)
    exported = tightbox.export(save_lively(tmp_path / "m.safetensors", name, settings), tmp_path / f"m.{suffix}")
    assert exported.compared >= 10 and exported.agreeing >= 0.9 * exported.compared
    if suffix == "onnx":
        model = onnx.load(exported.path)
        onnx.checker.check_model(model)
        assert {node.domain for node in model.graph.node} == {""}


def test_an_export_that_differs_is_not_written(tmp_path, monkeypatch):
    source, out = save_lively(tmp_path / "m.safetensors", "tight-s", TIGHT), tmp_path / "m.onnx"
    earlier = onnx.ModelProto(ir_version=9, producer_name="tightbox").SerializeToString()
    out.write_bytes(earlier)
    monkeypatch.setitem(operators.TRANSLATIONS, "aten::sinh", lambda graph, value: graph.op("Identity", value))
    with pytest.raises(tightbox.TightboxError, match="does not match its source"):
        tightbox.export(source, out)
    assert out.read_bytes() == earlier and set(tmp_path.iterdir()) == {source, out}
