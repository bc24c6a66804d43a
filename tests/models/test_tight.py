import numpy as np
import pytest
import torch
from msgspec.structs import replace
from torch.testing import assert_close

from tightbox.architectures import architecture_for
from tightbox.errors import TightboxError
from tightbox.models.backend import TorchBackend
from tightbox.models.build import build
from tightbox.models.saving import load_network, save_network
from tightbox.nn.boxes import around, iou
from tightbox.nn.detector import Targets
from tightbox.nn.grid import grid_of
from tightbox.nn.localizers import SignedDistances
from tightbox.nn.matchers import TaskAlignedMatcher
from tightbox.sabl.buckets import Buckets
from tightbox.spec import ModelSpec, Preprocessing
from tightbox.training.batches import collate
from tightbox.training.sources import Picture


def tiny_spec(**changes):
    shape = replace(architecture_for("tight-n"), backbone="mobilenetv3_small_050", width=32, bvr=True)
    shape = replace(shape, **changes)
    return ModelSpec(
        name="tight-n",
        architecture=shape,
        names=("a", "b"),
        category_ids=(1, 2),
        preprocessing=Preprocessing(long_side=96),
    )


def tiny(**changes):
    torch.manual_seed(0)
    return build(tiny_spec(**changes))


def picture(boxes, crowd=False):
    pixels = np.random.default_rng(len(boxes)).integers(0, 255, (60, 90, 3), dtype=np.uint8)
    count = len(boxes)
    return Picture(pixels, np.array(boxes, np.float32).reshape(-1, 4), np.arange(count) % 2, np.full(count, crowd))


def batch_of(*pictures):
    return collate(pictures, range(len(pictures)), 32)


BOXES = [[5, 5, 40, 30], [50, 20, 80, 55]]


@pytest.mark.parametrize("changes", [{}, {"bvr": False}, {"sabl": False}, {"trim": 2}])
@pytest.mark.parametrize("scene", [picture([]), picture(BOXES), picture(BOXES, crowd=True)])
def test_every_weight_gets_a_finite_gradient(changes, scene):
    network = tiny(**changes)
    sum(network.losses(*batch_of(scene, scene)).values()).backward()
    assert all(weight.grad is not None and weight.grad.isfinite().all() for weight in network.parameters())


def test_a_class_without_weight_teaches_nothing():
    network, batch = tiny(bvr=False).eval(), batch_of(picture(BOXES))
    network.class_weights[1] = 0
    losses = network.losses(*batch)
    sum(losses.values()).backward()
    assert network.classify.weight.grad.any(1).tolist() == [True, False]
    assert "class_weights" not in network.state_dict()
    network.class_weights[0] = 0
    assert losses["box"] > 0 == network.losses(*batch)["box"]


def test_target_padding_leaves_losses_unchanged():
    network, batch = tiny().eval(), batch_of(picture(BOXES))
    padded = Targets(*(field[:1] for field in batch_of(picture(BOXES), picture(BOXES * 5)).targets))
    assert_close(network.losses(batch.images, batch.sizes, padded), network.losses(*batch))


def test_what_lies_in_the_padding_changes_nothing():
    network, (images, sizes, _) = tiny().eval(), batch_of(picture([]))
    expected = network(images, sizes)
    images[:, 60:] = images[:, :, 90:] = 255
    assert_close(network(images, sizes), expected)
    assert expected.boxes.numel() and (expected.boxes <= torch.tensor([90, 60, 90, 60])).all()


def test_a_box_is_refined_the_same_alone_and_among_others():
    network, (images, sizes, targets) = tiny().eval(), batch_of(picture(BOXES))
    scene = network.look(images, sizes)
    together = network.refiner.outputs(scene.fine, scene.coarse, targets.boxes)
    assert_close(network.refiner.outputs(scene.fine, scene.coarse, targets.boxes[:, 1:]), together[:, 1:])


def test_a_backbone_cannot_lose_blocks_that_it_needs():
    for changes in ({"backbone": "test_resnet", "trim": 1}, {"backbone": "efficientnet_b0", "trim": 5}):
        with pytest.raises(TightboxError, match="trim=0"):
            tiny(**changes)


def test_soft_buckets_blend_only_neighbours_and_doubt_a_blank():
    prior, buckets = torch.tensor([0.0, 0, 100, 100]), Buckets(1.4, soft=True)
    logits = torch.full((4, 7), -9.0)
    logits[0, [1, 2]] = 3.0  # left: the centrelines are at -5 and 5
    logits[1, [1, 4]] = torch.tensor([3.0, 2.9])  # top: two different edges
    boxes, confidence = buckets.decode(prior, torch.stack([logits, torch.zeros(4, 7)]).flatten())
    assert_close(boxes[:2], torch.tensor([0.0, -5.0]), atol=1e-4, rtol=0)
    assert confidence[0] > 0.95 and confidence[2] < 0.01


def test_a_saved_network_predicts_as_before(tmp_path):
    network, (images, sizes, _) = tiny(), batch_of(picture([]))
    save_network(tmp_path / "model.safetensors", network, tiny_spec())
    loaded, spec = load_network(tmp_path / "model.safetensors")
    outputs = [
        TorchBackend(one, torch.device("cpu")).run(images.numpy(), sizes.numpy(), 0) for one in (network, loaded)
    ]
    assert spec == tiny_spec() and outputs[0][0].size
    assert_close(*outputs)


@pytest.mark.parametrize("box", [[3, 17, 93, 18], [20.5, 20.5, 22, 22], [0, 0, 96, 64]])
def test_hairlines_specks_and_whole_images_all_get_cells_that_can_describe_them(box):
    grid = grid_of([torch.zeros(1, 1, 64 // stride, 96 // stride) for stride in (8, 16, 32)], (8, 16, 32))
    priors, targets = around(grid.centers, 2 * grid.strides)[None], batch_of(picture([box])).targets
    usable, logits = torch.ones(priors.shape[:2], dtype=torch.bool), torch.zeros(*priors.shape[:2], 2)
    matches = TaskAlignedMatcher()(grid, usable, logits, priors, targets)
    assert matches.positive.any() and matches.quality.max() >= 0.3

    prior, truth = priors[matches.positive][0], targets.boxes[0, 0]
    middle, size = (prior[:2] + prior[2:]) / 2, prior[2] - prior[0]
    outputs = (torch.cat([middle - truth[:2], truth[2:] - middle]) / size).asinh()
    assert iou(SignedDistances().decode(prior, outputs).boxes, truth) > 0.999
    assert SignedDistances().losses(prior, outputs, truth)["box"] < 1e-3


def test_cells_in_a_crowd_are_neither_object_nor_background():
    grid = grid_of([torch.zeros(1, 1, 8, 12)], (8,))
    priors, targets = around(grid.centers, 2 * grid.strides)[None], batch_of(picture([[0, 0, 16, 24]], True)).targets
    matches = TaskAlignedMatcher()(grid, torch.ones(1, 96, dtype=torch.bool), torch.zeros(1, 96, 2), priors, targets)
    assert not matches.positive.any()
    assert matches.ignored[0].nonzero().flatten().tolist() == [0, 1, 12, 13, 24, 25]
