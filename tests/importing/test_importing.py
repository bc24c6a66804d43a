import argparse
import json
import re

import numpy as np
import pytest
import torch
from inference.rectangles import save_coco
from narrow_models import narrow_spec
from safetensors.torch import load_file

import tightbox
from tightbox.cli import main
from tightbox.errors import TightboxError
from tightbox.importing import conversion, import_checkpoint
from tightbox.importing.checkpoint import Checkpoint, read_checkpoint
from tightbox.importing.class_names import COCO_IDS, COCO_NAMES, choose_classes
from tightbox.importing.config import parse_config
from tightbox.importing.weights import Layout, _source, convert_weights, modernized, recognize
from tightbox.models.build import build

REFERENCE = {
    "retinanet_r50": "retinanet",
    "fcos_r50": "fcos",
    "fcos-improved_r50": "fcos",
    "atss_r50": "atss",
    "faster-rcnn_r50": "faster-rcnn",
    "cascade-rcnn_r50": "cascade-rcnn",
    "sabl-retinanet_r50": "retinanet-sabl",
    "sabl-retinanet_r50-gn": "retinanet-sabl",
    "sabl-faster-rcnn_r50": "faster-rcnn-sabl",
    "sabl-cascade-rcnn_r50": "cascade-rcnn-sabl",
    "bvr-retinanet_r50": "retinanet-bvr",
}
CONFIG = """
/home/someone/configs/_base_/models/retinanet_r50_fpn.py
model = dict(
    backbone=dict(type='ResNet', depth=18, style='pytorch'),
    neck=dict(type='FPN', add_extra_convs='on_input'),
    bbox_head=dict(anchor_generator=dict(octave_base_scale=4, ratios=[0.5, 1.0, 2.0])))
test_cfg = dict(nms_pre=500, score_thr=0.001, nms=dict(type='nms', iou_thr=0.4), max_per_img=100)
configs/mine.py
test_cfg = dict(max_per_img=7)
img_norm_cfg = dict(mean=[103.53, 116.28, 123.675], std=[1.0, 1.0, 1.0], to_rgb=False)
test_pipeline = [dict(type='MultiScaleFlipAug', img_scale=(96, 64), transforms=[dict(**img_norm_cfg)])]
"""


@pytest.fixture(scope="module")
def shapes(shared):
    return json.loads((shared / "reference" / "state_dict_shapes.json").read_text())


def infer(shapes, config=None, style=None):
    """The spec and the weights, from tensors that take no memory."""
    tensors = modernized(
        {name: torch.full((), float(row)).expand(shape) for row, (name, shape) in enumerate(shapes.items())}
    )
    return conversion._infer_spec(
        Checkpoint(tensors, config, None), tensors, recognize(tensors), None, style, {}
    ), tensors


@pytest.mark.parametrize(("model", "name"), REFERENCE.items())
def test_every_reference_model_is_recognized_with_its_parameter_counts(shared, shapes, model, name):
    spec, tensors = infer(shapes[model], style="caffe" if "fcos" in model else None)
    with torch.device("meta"):
        network = build(spec)
    network.load_state_dict(convert_weights(tensors, network.state_dict(), recognize(tensors)), assign=True)

    counts = json.loads((shared / "reference" / "parameter_counts.json").read_text())[model]
    parts = {"total": network, "backbone": network.backbone, "neck": network.pyramid}
    parts |= {"rpn_head": network.head.proposer} if "rpn_head" in counts else {"bbox_head": network.head}
    assert (spec.name, len(spec.names)) == (name, 80)
    for part, module in parts.items():
        assert sum(weight.numel() for weight in module.parameters()) == counts[part], part


def test_fcos_asks_for_its_style_unless_its_config_has_it(shapes):
    old = {name.replace("conv_cls", "fcos_cls"): shape for name, shape in shapes["fcos_r50"].items()}
    with pytest.raises(TightboxError, match="--style caffe"):
        infer(old)
    spec, _ = infer(old, "model = dict(backbone=dict(style='caffe'))")
    assert spec.architecture.caffe_strides and not spec.architecture.improved
    assert spec.preprocessing.bgr and spec.preprocessing.std == (1, 1, 1)


def test_a_cascades_config_gives_each_stage_its_sigma(shapes):
    heads = ", ".join(f"dict(bbox_coder=dict(scale_factor={sigma}))" for sigma in (1.9, 1.6, 1.2))
    test = "dict(rpn=dict(max_per_img=300, nms=dict(iou_threshold=0.7)), rcnn=dict(nms=dict(iou_threshold=0.45)))"
    config = f"model = dict(roi_head=dict(bbox_head=[{heads}]), test_cfg={test})"
    shape = infer(shapes["sabl-cascade-rcnn_r50"], config)[0].architecture
    assert (shape.sabl.sigma, shape.proposals, shape.nms_iou) == ((1.9, 1.6, 1.2), 300, 0.45)


def test_classes_that_only_the_config_names(shapes):
    coco = "model = dict(type='ATSS')\ndata = dict(train=dict(type='CocoDataset'))\n"
    spec, _ = infer(shapes["atss_r50"], coco)
    assert (spec.names, spec.category_ids) == (COCO_NAMES, COCO_IDS)
    own = tuple(f"sign {number}" for number in range(80))
    assert infer(shapes["atss_r50"], f"{coco}metainfo = dict(classes={own})")[0].names == own
    assert infer(shapes["atss_r50"], f"{coco}classes = 'classes.txt'")[0].names[0] == "0"


def test_a_config_that_scores_otherwise_is_not_taken_in_silence(shapes, caplog):
    with pytest.raises(TightboxError, match="type=PAAHead"):
        infer(shapes["atss_r50"], "model = dict(bbox_head=dict(loss=dict(type='FocalLoss'), type='PAAHead'))")
    infer(shapes["atss_r50"], "model = dict(bbox_head=dict(type='ATSSHead'), test_cfg=dict(nms=dict(type='soft_nms')))")
    assert "soft_nms" in caplog.text


def test_the_releases_large_layout_is_recognized(shapes):
    """ATSS on a deformable ResNeXt, whose point head has no norm and whose branches share a smaller map."""
    large = {name.replace("bbox_head.", "bbox_head.bbox_head."): shape for name, shape in shapes["atss_r50"].items()}
    for name, shape in shapes["bvr-retinanet_r50"].items():
        if re.search("keypoint_head|cls_transformer|reg_transformer.decoder", name):
            large[name.replace(".gn.bias", ".conv.bias")] = [1, 301, 301, 256] if "base_embedding" in name else shape
    large = {name: shape for name, shape in large.items() if not re.search(r"keypoint_head.*\.gn\.", name)}
    large |= {"backbone.layer1.0.conv2.weight": [256, 4, 3, 3], "backbone.layer3.22.conv2.conv_offset.bias": [27]}
    spec, _ = infer(large)
    shape, bvr = spec.architecture, spec.architecture.bvr
    assert (spec.name, shape.backbone, shape.deformable) == ("atss-bvr", "resnext101_64x4d", True)
    assert (bvr.map_size, bvr.one_map, bvr.point_norm) == (300, True, False)


@pytest.fixture(scope="module")
def weights():
    """A tiny RetinaNet's tensors under MMDetection's names, which the tests above check against the real ones."""
    ours = build(narrow_spec("retinanet")).state_dict()
    return {_source(name, ours, Layout("retinanet"))[0][0]: tensor for name, tensor in ours.items()}


def convert(folder, content, **options):
    torch.save(content, folder / "in.pth")
    return import_checkpoint(
        folder / "in.pth", folder / "m.safetensors", settings={"backbone": "test_resnet"}, **options
    )


@pytest.mark.parametrize("zipped", [True, False])
def test_an_imported_model_follows_its_config_and_predicts(tmp_path, weights, zipped, capsys):
    logs = argparse.Namespace(history=np.arange(3.0), best=np.float64(0.5))
    content = {
        "meta": {"config": CONFIG, "CLASSES": ("chat", "écureuil")},
        "state_dict": {f"module.{name}": tensor.half() for name, tensor in weights.items()},
        "optimizer": torch.optim.SGD([torch.zeros(1)]).state_dict(),
        "message_hub": {"logs": logs},
    }
    torch.save(content, tmp_path / "in.pth", _use_new_zipfile_serialization=zipped)
    out = tmp_path / "new" / "m.safetensors"
    with pytest.raises(SystemExit, match="0"):
        main(["import", str(tmp_path / "in.pth"), "--out", str(out), "--set", "backbone=test_resnet"])
    assert "retinanet on test_resnet, 2 classes" in capsys.readouterr().out
    model = tightbox.load(out)
    shape, pixels = model.spec.architecture, model.spec.preprocessing
    assert (shape.candidates, shape.nms_iou, shape.score_floor) == (500, 0.4, 0.001)
    assert (pixels.long_side, pixels.short_side, pixels.bgr, pixels.antialias) == (96, 64, True, False)
    found = model.predict(np.full((40, 50, 3), 120, np.uint8), threshold=0)
    assert (len(found.boxes), tuple(found.names)) == (7, ("chat", "écureuil"))


def test_an_imported_model_fine_tunes_on_other_classes(tmp_path, weights):
    convert(tmp_path, {"meta": {"config": CONFIG}, "state_dict": weights})
    save_coco(tmp_path / "data", {1: [(8, 16, 40, 48, 0), (64, 8, 120, 32, 1)], 2: [(72, 56, 96, 88, 2)]})
    run = tightbox.train(
        tmp_path / "data", tmp_path / "run", start=tmp_path / "m.safetensors", epochs=1, validate=False
    )
    tuned, imported = (tightbox.load(path).spec for path in (run.model_path, tmp_path / "m.safetensors"))
    assert (tuned.name, len(tuned.names), tuned.preprocessing) == ("retinanet", 3, imported.preprocessing)
    assert torch.equal(load_file(run.model_path)["backbone.body.conv1.0.weight"], weights["backbone.conv1.0.weight"])


def test_nothing_in_a_checkpoint_or_its_config_is_run(tmp_path, weights):
    marker = tmp_path / "marker"

    class Writes:
        def __reduce__(self):
            return open, (str(marker), "w")

    config = f"{CONFIG}\nlog = open({str(marker)!r}, 'w')\nopen({str(marker)!r}, 'w')"
    spec = convert(tmp_path, {"meta": {"cfg": config, "hook": Writes()}, "state_dict": weights})
    assert spec.architecture.max_detections == 7
    assert parse_config(config)["log"] is None
    assert not marker.exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"roi_head.mask_head.weight": torch.zeros(1)}, "no place for: roi_head.mask_head.weight"),
        ({"bbox_head.retina_reg.bias": None}, "lacks .*bbox_head.retina_reg.bias"),
        ({"neck.fpn_convs.0.conv.weight": None}, "lacks .*neck.fpn_convs.0"),
        ({"bbox_head.retina_reg.bias": torch.zeros(12)}, r"retina_reg.bias has shape \[12\]"),
        ({"bbox_head.retina_cls.weight": None}, "Only those five"),
    ],
)
def test_tensors_that_do_not_fit_are_named(tmp_path, weights, change, message):
    with pytest.raises(TightboxError, match=f"in.pth.*{message}"):
        convert(tmp_path, {name: tensor for name, tensor in (weights | change).items() if tensor is not None})
    assert not (tmp_path / "m.safetensors").exists()


def test_what_cannot_be_inferred_or_honoured_is_refused(tmp_path, weights):
    with pytest.raises(TightboxError, match=r"ratios=\[0.2, 1.0, 2.0\]"):
        convert(tmp_path, {"meta": {"config": CONFIG.replace("0.5,", "0.2,")}, "state_dict": weights})
    torch.save(weights, tmp_path / "in.pth")
    with pytest.raises(TightboxError, match="--set backbone=NAME"):
        import_checkpoint(tmp_path / "in.pth", tmp_path / "m.safetensors")
    with pytest.raises(TightboxError, match=r"ends in \.safetensors"):
        import_checkpoint(tmp_path / "in.pth", tmp_path / "in.pth")


def test_damaged_files_are_refused(tmp_path, weights):
    torch.save(weights, tmp_path / "whole.pth")
    for content in (b"", b"<html>Not found</html>", (tmp_path / "whole.pth").read_bytes()[:5000]):
        (tmp_path / "bad.pth").write_bytes(content)
        with pytest.raises(TightboxError, match=r"bad\.pth is not a PyTorch checkpoint"):
            read_checkpoint(tmp_path / "bad.pth")


def test_class_names(tmp_path, shared):
    truth = json.loads((shared / "data" / "coco_known_answer" / "instances_val2014_100.json").read_text())
    assert list(zip(COCO_NAMES, COCO_IDS, strict=True)) == [(row["name"], row["id"]) for row in truth["categories"]]
    assert choose_classes(None, tuple(name.replace(" ", "_") for name in COCO_NAMES), 80) == (COCO_NAMES, COCO_IDS)
    assert choose_classes(None, None, 2) == (("0", "1"), (0, 1))
    (tmp_path / "names.txt").write_bytes("\ufeffpomme de terre\r\n\r\n 猫 \r\n".encode())
    assert choose_classes(tmp_path / "names.txt", ("a", "b"), 2)[0] == ("pomme de terre", "猫")
    with pytest.raises(TightboxError, match="for 2 classes, but --names gives 80"):
        choose_classes("coco", None, 2)


def test_the_model_file_holds_what_a_loaded_network_would_save(tmp_path, weights):
    """Parameters and other layouts in memory are as good as plain tensors, and others may read the file."""
    given = {
        name: torch.nn.Parameter(tensor.to(memory_format=torch.channels_last)) if tensor.ndim == 4 else tensor
        for name, tensor in weights.items()
    }
    network = build(convert(tmp_path, given))
    network.load_state_dict(convert_weights(weights, network.state_dict(), Layout("retinanet")))
    torch.testing.assert_close(load_file(tmp_path / "m.safetensors"), dict(network.state_dict()), rtol=0, atol=0)
    assert (tmp_path / "m.safetensors").stat().st_mode == (tmp_path / "in.pth").stat().st_mode
