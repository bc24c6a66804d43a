import logging

import pytest
import torch
from msgspec.structs import replace
from narrow_models import drawn_batch, narrow_network, narrow_spec
from torch.testing import assert_close

import tightbox
from tightbox import TightboxError
from tightbox.model_file import locate
from tightbox.models.saving import load_network, save_network
from tightbox.training.options import Options
from tightbox.training.plan import build_network, make_plan
from tightbox.training.start import adopt_weights


def plan(data, **options):
    dataset = tightbox.read_dataset(data)
    return make_plan(Options(**options), dataset, dataset.splits["train"], torch.device("cpu"))


@pytest.mark.parametrize(
    ("options", "start"),
    [
        ({}, locate("tight-s")),
        ({"model": "tight-n"}, locate("tight-n")),
        ({"settings": {"buckets": "7", "sigma": "1.5", "rate": "0.001"}}, locate("tight-s")),
        ({"settings": {"buckets": "9"}}, "backbone"),
        ({"model": "tight-n", "settings": {"bvr": "true", "point_kernel": "3"}}, "backbone"),
        ({"backbone": "resnet18"}, "backbone"),
        ({"model": "tight-l"}, "backbone"),
        ({"model": "retinanet"}, "backbone"),
        ({"start": "backbone"}, "backbone"),
        ({"start": "nothing"}, "nothing"),
    ],
)
def test_a_run_starts_from_the_bundled_weights_if_they_fit(data, options, start):
    assert plan(data, **options).start == str(start)


@pytest.mark.parametrize("settings", [{}, {"bvr": "false", "sabl": "false"}])
def test_the_bundled_weights_are_loaded_and_announced(data, caplog, settings):
    with caplog.at_level(logging.INFO):
        network = build_network(plan(data, settings=settings))
    assert "Starting from the bundled weights" in caplog.text
    assert_close(network.pyramid.state_dict(), load_network(locate())[0].pyramid.state_dict())


def test_the_recipe_suits_the_start(data):
    recipes = [plan(data, start=start).recipe for start in (None, "backbone", "nothing")]
    assert [(recipe.frozen_stride, recipe.frozen_norms, recipe.class_rate) for recipe in recipes] == [
        (8, "all", 4),
        (4, "backbone", 1),
        (0, "none", 1),
    ]


@pytest.mark.parametrize(
    ("options", "rest"),
    [
        ({}, 0.8),
        ({"start": "backbone"}, 0),
        ({"model": "tight-n", "settings": {"bvr": "true"}}, 0),
        ({"patience": 3}, 0),
        ({"patience": 3, "settings": {"bvr_rest": "0.5"}}, 0.5),
    ],
)
def test_only_a_trained_bvr_rests_and_only_if_it_is_sure_to_wake(data, options, rest):
    assert plan(data, **options).recipe.bvr_rest == rest


def test_only_soft_buckets_lower_the_threshold(data):
    thresholds = [plan(data, settings=settings).spec.threshold for settings in ({}, {"sabl": "no"}, {"soft": "no"})]
    assert thresholds == [0.25, 0.3, 0.3]


def test_a_model_that_was_not_mirrored_is_not_mirrored_in_fine_tuning(data, tmp_path):
    parent = tmp_path / "parent.safetensors"
    save_network(parent, narrow_network("tight-s"), replace(narrow_spec("tight-s"), mirrored=False))
    kept, asked = (plan(data, start=str(parent), settings=settings) for settings in ({}, {"flip": "true"}))
    assert (kept.recipe.flip, kept.spec.mirrored) == (False, False)
    assert asked.recipe.flip and plan(data).recipe.flip


def test_bvr_can_be_added_to_weights_without_it_and_starts_as_the_plain_head(data):
    plain, enriched = (build_network(plan(data, model="tight-n", settings={"bvr": on})).eval() for on in (False, True))
    images, sizes, _ = drawn_batch()
    assert_close(enriched.look(images, sizes).candidates, plain.look(images, sizes).candidates)


@pytest.mark.parametrize("options", [{"backbone": "resnet18"}, {"settings": {"backbone": "resnet18"}}])
def test_another_backbone_is_used_whole(data, options):
    assert plan(data).spec.architecture.trim and not plan(data, **options).spec.architecture.trim


def saved(path, name, names, settings=None):
    network = narrow_network(name, settings, names)
    for key in network.class_parameters():
        network.get_parameter(key).data.normal_(0, 0.3)
    save_network(path, network, narrow_spec(name, settings, names))
    return network


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("retinanet-bvr", {"bvr.class_points": True}),
        ("fcos-bvr", {"bvr.class_points": True, "bvr.branch_convs": 1}),
        ("faster-rcnn", {}),
        ("cascade-rcnn-sabl-bvr", {}),
    ],
)
def test_a_class_keeps_what_was_learnt_of_it_in_any_predictor(tmp_path, name, settings):
    old, new = ("red", "green", "blue"), ("green", "blue", "red")
    parent, child = saved(tmp_path / "parent", name, old, settings), narrow_network(name, settings, new)
    adopt_weights(child, new, tmp_path / "parent", old)
    images, sizes, targets = drawn_batch()
    relabelled = targets._replace(labels=(targets.labels + 2) % 3)
    assert_close(child.losses(images, sizes, relabelled), parent.losses(images, sizes, targets), rtol=1e-4, atol=1e-5)
    single = narrow_network(name, settings, ("new",))
    adopt_weights(single, ("new",), tmp_path / "parent", old)
    assert_close(single.backbone.state_dict(), parent.backbone.state_dict())
    assert sum(single.losses(images, sizes, targets._replace(labels=targets.labels * 0)).values()).isfinite()


def test_a_class_is_matched_whatever_its_case_unless_the_case_tells_classes_apart(tmp_path):
    old, new = ("person", "B", "b"), ("b", "Person", "B", "cat")
    rows, child = saved(tmp_path / "parent", "tight-s", old).classify.weight, narrow_network("tight-s", None, new)
    adopt_weights(child, new, tmp_path / "parent", old)
    assert_close(child.classify.weight, torch.stack([rows[2], rows[0], rows[1], rows.mean(0)]))


def test_a_part_that_the_parent_lacks_is_named(tmp_path):
    saved(tmp_path / "parent", "retinanet", ("red",))
    with pytest.raises(TightboxError, match="no weights that fit"):
        adopt_weights(narrow_network("retinanet-bvr"), ("red", "green"), tmp_path / "parent", ("red",))
