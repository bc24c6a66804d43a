import numpy as np
import onnx
import pytest
from exporting.lively import TIGHT, save_lively
from PIL import Image

import tightbox
from tightbox.exporting import choosing
from tightbox.exporting.calibrating import observe, run_trunk, trunk_layers
from tightbox.exporting.comparing import trial_photos
from tightbox.exporting.quantizing import Quantizer
from tightbox.exporting.tracing import trace
from tightbox.models.saving import load_network
from tightbox.training.drawn_shapes import SHAPES, draw_dataset


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("int8")
    save_lively(folder / "model.safetensors", "tight-s", TIGHT, SHAPES)
    draw_dataset(folder / "data", {"train": 4, "val": 3})
    return folder


def test_each_quantized_layer_stays_close_and_boxes_are_decoded_in_float(folder):
    graph = trace(load_network(folder / "model.safetensors")[0], trial_photos(1, 64, 64))
    canvases = [(photo[None], np.array([[64, 64]])) for photo in trial_photos(8, 64, 64)]
    layers, ends = trunk_layers(graph)
    assert any(layer.is_depthwise for layer in layers) and any("classify" in end for end in ends)
    assert not [layer for layer in layers if any(word in layer.result for word in ("locate", "classify", "refiner"))]
    seen = observe(graph, layers, canvases)
    for layer in [layer for layer in layers if seen[layer.result].positions > 1][::3]:
        ((exact,),) = run_trunk(graph, [layer.result], canvases[:1])
        for for_openvino in (False, True):
            quantized = Quantizer(graph, seen, for_openvino).quantize([layer])
            ((rounded,),) = run_trunk(quantized, [layer.result], canvases[:1])
            assert 0 < np.abs(rounded - exact).mean() < 0.05 * np.sqrt(np.square(exact).mean())


def test_openvino_runs_in_int8_and_the_change_is_told(folder, tmp_path, caplog):
    exported = tightbox.export(folder, tmp_path / "m.xml", int8=folder / "data", size=96)
    assert "on 3 validation images: AP " in str(exported) and 'element_type="i8"' in exported.path.read_text()
    assert "no loss from int8 can show" in caplog.text  # the model is untrained
    model = tightbox.load(exported.path)
    assert model.spec.preprocessing.long_side == 96
    assert len(model.refine(trial_photos(1, 64, 64)[0], [[5, 5, 40, 40]])) == 1


def test_layers_go_back_to_float_until_the_accuracy_holds(folder, tmp_path, monkeypatch):
    scores, turns = choosing.Judge.scores, []

    def second_attempt_passes(judge, model):
        turns.append(sum(node.op_type == "QuantizeLinear" for node in model.backend.file.model.graph.node))
        for metrics in scores(judge, model):
            metrics.summary.update(AP=50, AP90=27 if len(turns) == 2 else 30)
            yield metrics

    monkeypatch.setattr(choosing.Judge, "scores", second_attempt_passes)
    exported = tightbox.export(folder, tmp_path / "m.onnx", int8=folder / "data")
    model = onnx.load(exported.path)
    onnx.checker.check_model(model)
    assert len(turns) == 3 and turns[0] == 0 < turns[2] < turns[1] and exported.int8.share < 1
    assert sum(node.op_type == "QuantizeLinear" for node in model.graph.node) == turns[2]


@pytest.mark.parametrize(
    ("splits", "scored"),
    [({"train": "0 .5 .5 .2 .2"}, 2), ({"train": "", "val": "0 .5 .5 .2 .2"}, 1), ({"val": "0 .5 .5 .2 .2"}, 2)],
)
def test_one_labelled_image_is_enough_to_calibrate_and_judge(folder, tmp_path, splits, scored):
    for split, labels in splits.items():
        for kind in ("images", "labels"):
            (tmp_path / kind / split).mkdir(parents=True)
        Image.fromarray(trial_photos(1, 64, 48 + len(split))[0]).save(tmp_path / "images" / split / "a.png")
        (tmp_path / "labels" / split / "a.txt").write_text(labels)
    (tmp_path / "data.yaml").write_text(f"names: [{', '.join(SHAPES)}]")
    model = tightbox.load(folder)
    judge = choosing.Judge(tightbox.read_dataset(tmp_path), model.spec, None)
    assert len(list(judge.canvases(4))) == 1
    assert [metrics.images for metrics in judge.scores(model)] == [1] * scored


def test_another_models_dataset_is_refused_and_an_export_cannot_be_trained(folder, tmp_path):
    with pytest.raises(tightbox.TightboxError, match="no name in common"):
        tightbox.export("tight-n", tmp_path / "m.onnx", int8=folder / "data")
    (tmp_path / "m.onnx").touch()
    with pytest.raises(tightbox.TightboxError, match="is an export"):
        tightbox.train(folder / "data", out=tmp_path / "run", start=tmp_path / "m.onnx")
