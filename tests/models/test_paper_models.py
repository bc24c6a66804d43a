import pytest
import torch
from narrow_models import drawn_batch, narrow_network, narrow_spec
from torch.testing import assert_close

from tightbox.architectures import architecture_for
from tightbox.bvr.geometry import fix_maps_for_good
from tightbox.errors import TightboxError
from tightbox.models.assembly import paper_detector
from tightbox.models.saving import load_network, save_network
from tightbox.nn import selection, suppression
from tightbox.nn.boxes import iou
from tightbox.nn.detector import Normalize, Targets

LISTED = """
    retinanet retinanet-sabl retinanet-bvr retinanet-sabl-bvr retinanet-nl retinanet-nl-bvr fcos fcos-bvr fcos-sabl-bvr
    atss atss-bvr atss-sabl-bvr faster-rcnn faster-rcnn-sabl faster-rcnn-bvr faster-rcnn-sabl-bvr faster-rcnn-orm
    faster-rcnn-orm-bvr cascade-rcnn cascade-rcnn-sabl cascade-rcnn-sabl-bvr relationnet++
""".split()  # noqa: SIM905
FULLEST = ["retinanet-nl-bvr", "fcos-bvr", "atss-sabl-bvr", "faster-rcnn-orm-bvr", "cascade-rcnn-orm-sabl-bvr"]


def has_learnt(network, images, sizes, targets):
    with torch.no_grad():
        found = network(images, sizes, 0.15)
    if not found.scores.numel() or found.scores[2].any():
        return False
    fits = iou(found.boxes[:2, 0], targets.boxes[:2, 0]) > 0.75
    return bool((fits & (found.labels[:2, 0] == targets.labels[:2, 0]) & (found.scores[:2, 0] > 0.3)).all())


@pytest.mark.parametrize("name", LISTED)
def test_learns_drawn_images_survives_an_empty_one_and_reloads(name, tmp_path):
    network, batch = narrow_network(name), drawn_batch()
    empty = sum(network.losses(*drawn_batch(slice(2, 3))).values())
    empty.backward()
    assert all(weight.grad is not None and weight.grad.isfinite().all() for weight in network.parameters())
    assert not has_learnt(network, *batch)

    # The random backbone stays as it is: the gradients above show that it is connected, and the heads are on trial.
    with torch.no_grad():
        maps = network.backbone(network.normalize(*batch[:2]))
    optimizer = torch.optim.Adam([*network.pyramid.parameters(), *network.head.parameters()], 4e-3, fused=True)
    for step in range(1, 301):
        optimizer.zero_grad()
        sum(network.head.losses(network.pyramid(maps), *batch[1:]).values()).backward()
        optimizer.step()
        if step % 10 == 0 and has_learnt(network, *batch):
            break
    assert has_learnt(network, *batch)

    save_network(tmp_path / "model.safetensors", network, narrow_spec(name))
    loaded, spec = load_network(tmp_path / "model.safetensors")
    fix_maps_for_good(loaded)
    assert spec == narrow_spec(name)
    assert_close(loaded(*batch[:2]), network(*batch[:2]))


@pytest.fixture(scope="module", params=FULLEST)
def network(request):
    return narrow_network(request.param, {"score_floor": 0.001})


def test_target_padding_leaves_losses_unchanged(network):
    images, sizes, targets = drawn_batch()
    padded = Targets(*(torch.cat([field, field[2:].expand_as(field)], 1) for field in targets[:4]), targets.seeds)
    assert_close(network.losses(images, sizes, padded), network.losses(images, sizes, targets))


def test_an_image_gives_the_same_boxes_alone_and_in_a_batch(network):
    together, alone = network(*drawn_batch()[:2]), network(*drawn_batch(slice(1, 2))[:2])
    assert alone.scores[0, 0] > 0
    assert_close(together.scores[1, :5], alone.scores[0, :5])


def test_working_on_every_row_as_a_gpu_does_changes_nothing(network, monkeypatch):
    batch = drawn_batch()
    losses, found = network.losses(*batch), network(*batch[:2])
    monkeypatch.setattr(selection.torch.compiler, "is_compiling", lambda: True)
    assert_close(network.losses(*batch), losses)
    assert_close(network(*batch[:2]).scores, found.scores)


def test_a_threshold_only_drops_the_boxes_below_it(network):
    batch = drawn_batch(slice(1))[:2]
    scores = network(*batch).scores[0]
    threshold = scores[:10].mean().item()
    kept = network(*batch, threshold).scores[0]
    assert_close(kept[kept >= threshold], scores[scores >= threshold])


def test_a_crowd_is_not_background(network):
    images, sizes, targets = drawn_batch(slice(2, 3))
    crowded = targets._replace(boxes=torch.tensor([[[-999.0, -999, 999, 999]]]), crowd=~targets.crowd)
    assert sum(network.losses(images, sizes, targets).values()) > 0
    assert sum(network.losses(images, sizes, crowded).values()) == 0


def test_boxes_and_losses_stay_float32_under_autocast(network):
    batch = drawn_batch()
    with torch.autocast("cpu", torch.bfloat16):
        losses, found = network.losses(*batch), network(*batch[:2])
    sum(losses.values()).backward()
    assert all(value.dtype == torch.float32 and value.isfinite().all() for value in (*losses.values(), *found[:2]))


def test_no_tensor_is_made_on_the_default_device(network, monkeypatch):
    """With another default, a tensor made without its device would meet the model's and fail, as on a GPU."""
    batch = drawn_batch()
    expected = network.losses(*batch)  # also caches the grid, which is built on the default device and then moved
    nms = suppression.batched_nms

    def on_the_cpu(*arguments):  # torchvision makes a tensor on the default device, and then moves it
        with torch.device("cpu"):
            return nms(*arguments)

    monkeypatch.setattr(suppression, "batched_nms", on_the_cpu)
    with torch.device("meta"):
        losses, found = network.losses(*batch), network(*batch[:2])
    assert_close(losses, expected)
    assert found.scores.sum() > 0


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("retinanet-bvr", {"bvr.class_points": True}),
        ("atss-bvr", {"bvr.class_points": True, "bvr.branch_convs": 1}),
        ("faster-rcnn-bvr", {}),
        ("cascade-rcnn-sabl", {}),
    ],
)
def test_class_parameters_are_those_that_change_with_the_classes(name, settings):
    one, three = (narrow_network(name, settings, names) for names in (("a",), ("a", "b", "c")))
    wide = three.state_dict()
    changed = {key for key, tensor in one.state_dict().items() if tensor.shape != wide[key].shape}
    assert changed == set(one.class_parameters()) == set(three.class_parameters())


def test_backbone_edits_start_close_to_the_plain_backbone():
    images = torch.randn(1, 3, 64, 64)
    plain, non_local = (narrow_network(name).backbone for name in ("retinanet", "retinanet-nl"))
    assert_close(non_local(images), plain(images))
    deformable = narrow_network("retinanet", {"deformable": True}).backbone.body.layer2[0].conv2
    features = torch.randn(1, deformable.in_channels, 8, 8)
    assert_close(deformable(features), plain.body.layer2[0].conv2(features) / 2)  # every tap starts half open
    with pytest.raises(TightboxError, match="needs a ResNet"):
        narrow_network("retinanet", {"backbone": "test_efficientnet", "deformable": True})


@pytest.mark.parametrize("backbone", ["test_efficientnet", "test_convnext"])
def test_non_local_fits_other_backbones(backbone):
    network = narrow_network("retinanet-nl", {"backbone": backbone})
    sum(network.losses(*drawn_batch()).values()).backward()
    assert any("project" in name and weight.grad is not None for name, weight in network.backbone.named_parameters())


def test_retinanet_bvr_has_the_papers_size():
    with torch.device("meta"):
        network = paper_detector(architecture_for("retinanet-bvr"), 80, Normalize((0,), (1,)), False)
    assert 38.5e6 < sum(weight.numel() for weight in network.parameters()) < 39.6e6
