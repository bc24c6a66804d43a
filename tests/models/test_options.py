import re
from pathlib import Path

import msgspec
import pytest
import torch
from narrow_models import drawn_batch, narrow_network

from tightbox.architectures import (
    MODEL_NAMES,
    Architecture,
    apply_settings,
    architecture_for,
    options_of,
    parse_settings,
)
from tightbox.cli import main
from tightbox.errors import TightboxError

ABLATIONS = {
    "faster-rcnn-sabl": """
        sabl.side_aware=false | sabl.bucketing=false | sabl.rescoring=false | sabl.fine_regression=false |
        sabl.side_aware=false sabl.bucketing=false roi_convs=4 roi_layers=1 | sabl.iterations=2 |
        sabl.side_aware=false sabl.target=center | sabl.pooling=max | sabl.pooling=mean | sabl.convs_2d=0 |
        sabl.convs_1d=2 | sabl.upsampled=7 | sabl.upsampled=28 | roi_size=14 | sabl.sigma=1.1 | sabl.top_k=1 |
        sabl.top_k=3 | sabl.ignore_neighbor=false | sabl.loss_weight=2
    """,
    "retinanet-sabl": "sabl.buckets=5 | sabl.sigma=2 | sabl.bucketing=false | sabl.target=center | norm=true",
    "retinanet-bvr": """
        bvr.keys=8 | bvr.shared_keys=false | bvr.keys_per_level=1 | bvr.class_subpixel=false | bvr.box_subpixel=false |
        bvr.class_keys=corners | bvr.box_keys=center | bvr.class_keys=none bvr.box_keys=none | bvr.appearance=false |
        bvr.geometry=none | bvr.geometry=direct | bvr.map_size=4 | bvr.unit=1 | bvr.one_map=true | tower_convs=2 |
        tower_width=20 | tower_deformable=true | pyramid_norm=true
    """,
    "faster-rcnn-bvr": "bvr.box_subpixel=false | bvr.appearance=false | bvr.geometry=none | bvr.class_keys=none",
    "fcos": "improved=false",
}


def behavior(name, settings):
    network, batch = narrow_network(name, settings | {"score_floor": 0.0}), drawn_batch(slice(2))
    loss = sum(network.losses(*batch).values())
    loss.backward()
    assert all(weight.grad is not None and weight.grad.isfinite().all() for weight in network.parameters()), settings
    gradients = torch.stack([weight.grad.double().abs().sum() for weight in network.head.parameters()])
    found = network(*batch[:2])
    return gradients.tolist(), found.boxes.tolist(), found.scores.tolist()


@pytest.mark.parametrize("name", ABLATIONS)
def test_every_ablation_trains_predicts_and_makes_a_difference(name):
    usual = behavior(name, {})
    assert behavior(name, {}) == usual
    for line in ABLATIONS[name].split("|"):
        assert behavior(name, parse_settings(line.split())) != usual, line


class Schedule(msgspec.Struct, frozen=True):
    rate: float = 0.1
    sides: tuple[int, int] | None = None


def test_settings_reach_whichever_struct_has_them_as_users_type_them():
    typed = {" Sabl.Sigma": "[2, 1.5,1.2]", "nms-iou": ".6 ", "relation": "Yes", "hidden": "64", "sides": "4,8"}
    shape, schedule = apply_settings(typed | {"rate": 1}, architecture_for("cascade-rcnn-sabl"), Schedule())
    assert (shape.sabl.sigma, shape.nms_iou, shape.relation, shape.hidden) == ((2, 1.5, 1.2), 0.6, True, 64)
    assert schedule == Schedule(1.0, (4, 8))


@pytest.mark.parametrize(
    ("name", "line", "message"),
    [
        ("retinanet", "widht=64", "Did you mean width\\? Choose from: backbone, "),
        ("retinanet-sabl", "sigma=2", "Did you mean sabl.sigma"),
        ("retinanet", "sabl.sigma=2", "has no SABL.*-sabl"),
        ("retinanet-sabl", "sabl.pooling=max", "no option 'sabl.pooling'"),
        ("faster-rcnn-sabl", "sabl.pooling=sum", "attention or max or mean"),
        ("faster-rcnn-bvr", "bvr.geometry=shared", "direct or none"),
        ("retinanet", "width=30", "a multiple of 4"),
        ("retinanet", "norm=maybe", "true or false"),
        ("retinanet", "nms_iou=0,5", "a number above 0 below 1"),
        ("retinanet-sabl", "sabl.loss_weight=inf", "a number above 0"),
        ("retinanet", "width", "KEY=VALUE"),
        ("retinanet-sabl", "sabl.bucketing=false sabl.rescoring=true", "needs buckets"),
        ("retinanet-sabl", "sabl.bucketing=false sabl.buckets=5", "sabl.buckets has no effect"),
        ("fcos-sabl", "sabl.bucketing=false sabl.sigma=3", "sabl.sigma has no effect"),
        ("faster-rcnn-sabl", "sabl.side_aware=false sabl.bucketing=false sabl.upsampled=28", "upsampled has no effect"),
        ("faster-rcnn-bvr", "bvr.geometry=none bvr.geometry_width=auto", "bvr.geometry_width has no effect"),
        ("atss-bvr", "bvr.class_keys=none bvr.box_keys=none bvr.keys=20", "bvr.keys has no effect"),
        ("faster-rcnn", "relation_keys=8", "relation_keys has no effect with relation=false"),
        ("faster-rcnn-sabl", "sabl.side_aware=false sabl.pooling=max", "sabl.pooling has no effect"),
        ("faster-rcnn-sabl", "sabl.target=center", "Add sabl.side_aware=false"),
        ("faster-rcnn-sabl", "sabl.upsampled=10", "such as 7, 14, 28"),
        ("cascade-rcnn-sabl", "sabl.sigma=1.5", "give 3"),
        ("atss-bvr", "bvr.appearance=false bvr.geometry=none", "side task only"),
        ("atss-bvr", "bvr.geometry=direct bvr.map_size=200", "bvr.map_size has no effect"),
        ("atss-bvr", "bvr.heads=7", "multiple of bvr.heads"),
        ("retinanet-bvr-sabl", "", "Did you mean retinanet-sabl-bvr"),
        ("retinanet-orm", "", "two-stage only"),
    ],
)
def test_what_makes_no_sense_is_refused_with_the_choices(name, line, message):
    with pytest.raises(TightboxError, match=message):
        apply_settings(parse_settings(line.split()), architecture_for(name))


def test_only_what_is_being_changed_is_refused_as_idle():
    (released,) = apply_settings({"bvr.keys_per_level": 20}, architecture_for("atss-bvr"))
    assert not apply_settings({"bvr.shared_keys": False}, released)[0].bvr.shared_keys
    assert len(narrow_network("faster-rcnn-sabl", {"sabl.bucketing": False, "stage_ious": "0.5,0.6"}).head.stages) == 2


def test_every_model_survives_json_and_its_own_printed_options():
    for shape in map(architecture_for, MODEL_NAMES):
        assert msgspec.json.decode(msgspec.json.encode(shape), type=Architecture) == shape
    for shape in map(architecture_for, ("tight-s", "fcos-sabl-bvr", "cascade-rcnn-sabl-bvr")):
        assert apply_settings({option.key: option.text for option in options_of(shape)}, shape) == (shape,)


def test_the_manual_lists_every_option():
    listed = set(re.findall(r"`([\w.]+)`", (Path(__file__).parents[2] / "docs" / "options.md").read_text()))
    for name in ("tight-s", "fcos-sabl-bvr", "cascade-rcnn-sabl-bvr"):
        options = list(options_of(architecture_for(name)))
        assert {option.key for option in options} <= listed
        assert all(option.description for option in options)


def test_the_command_lists_models_and_their_options(capsys):
    for arguments in (["models"], ["models", "atss-sabl"]):
        with pytest.raises(SystemExit, match="0"):
            main(arguments)
    firsts = [line.split()[0] for line in capsys.readouterr().out.splitlines()]
    assert firsts[: len(MODEL_NAMES)] == list(MODEL_NAMES)
    assert "sabl.sigma=2.5" in firsts
