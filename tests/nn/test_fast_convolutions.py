import copy
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from narrow_models import drawn_batch, narrow_network
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from tightbox.bvr import many_queries
from tightbox.bvr.attention import Bridge
from tightbox.bvr.geometry import DirectGeometry, SharedMap
from tightbox.models.backend import TorchBackend
from tightbox.nn import fused, winograd
from tightbox.nn.backbone import Backbone
from tightbox.nn.folding import fold_norms_for_good
from tightbox.nn.fused import FusedConv, fuse_layers
from tightbox.training.freezing import prepare_for_training
from tightbox.training.recipe import Recipe


@pytest.fixture
def shortcuts(monkeypatch):
    """Lets narrow layers take the short cut, and lists the times that they do."""
    for name in ("LEAST_INPUTS", "LEAST_OUTPUTS", "LEAST_TILES_IN_TRAINING", "IS_X86"):
        monkeypatch.setattr(winograd, name, 1)
    monkeypatch.setattr(winograd.pays, "__defaults__", (1,))
    monkeypatch.setattr(fused, "FEW_VALUES", 0)
    monkeypatch.setattr(fused, "PACK_AFTER", 2)
    monkeypatch.setattr(many_queries, "LEAST_QUERIES", 1)
    monkeypatch.setattr(many_queries, "QUERIES_AT_ONCE", 20)
    taken, convolve = [], winograd.convolve
    monkeypatch.setattr(winograd, "convolve", lambda *given, **more: taken.append(1) or convolve(*given, **more))
    return taken


@settings(max_examples=40)
@given(st.integers(1, 5), st.integers(1, 30), st.integers(1, 14), st.integers(1, 20), st.booleans())
def test_winograd_equals_the_direct_convolution_and_its_gradients(images, rows, columns, at_once, has_bias):
    torch.manual_seed(0)
    shapes = [(images, 5, rows, columns), (3, 5, 3, 3), (3,)][: 2 + has_bias]
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    slope, arguments = torch.randn(images, 3, rows, columns), [*inputs, None][:3]

    def with_gradients(output):
        return output, torch.autograd.grad((output.relu_() * slope).sum(), inputs)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(winograd, "TILES_AT_ONCE", at_once)
        found = with_gradients(winograd._Winograd.apply(*arguments))
    assert_close(found, with_gradients(functional.conv2d(*arguments, padding=1)), atol=5e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "name",
    ["test_resnet", "resnet10t", "seresnext26t_32x4d", "mobilenetv3_small_050", "test_efficientnet", "test_convnext"],
)
def test_a_fused_backbone_gives_the_same_maps(name, shortcuts):
    torch.manual_seed(0)
    backbone, images = Backbone(name, (4, 8, 16, 32), False).eval(), torch.randn(2, 3, 64, 96)
    for norm in backbone.modules():
        if isinstance(norm, nn.BatchNorm2d):
            for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
                nn.init.uniform_(tensor, 0.5, 1)
    with torch.no_grad():
        expected = backbone(images)
        fuse_layers(backbone, fold_norms_for_good(backbone))
        for found, wanted in zip(backbone(images) + backbone(images), expected * 2, strict=True):  # plain, then packed
            assert_close(found, wanted, atol=1e-4 * wanted.abs().max(), rtol=0)
    absorbed = {type(conv.activation) for conv in backbone.modules() if isinstance(conv, FusedConv)}
    assert name == "test_convnext" or absorbed > {nn.Identity}


@pytest.mark.parametrize("name", ["tight-s", "retinanet-nl-bvr", "atss-sabl-bvr", "cascade-rcnn-orm-sabl-bvr"])
def test_the_backend_finds_what_the_plain_network_does_and_can_be_copied(name, shortcuts):
    network, (images, sizes, _) = narrow_network(name, {"score_floor": 0.001}), drawn_batch(slice(2))
    with torch.no_grad():
        expected = network(images, sizes).scores[:, :5].numpy()
    backend = TorchBackend(network, torch.device("cpu"))
    for _ in range(2):
        *_, (_, scores, _) = (backend.run(images.numpy(), sizes.numpy(), 0.0) for _ in range(2))
        np.testing.assert_allclose(scores[:, :5], expected, rtol=1e-3)
        backend = pickle.loads(pickle.dumps(backend))
    assert shortcuts and expected.all()


@pytest.mark.parametrize("geometry", [SharedMap(8, 2, 16, log=False), DirectGeometry(8, 2, log=True)])
@pytest.mark.parametrize(
    "unit", [4.0, torch.arange(1.0, 102).view(1, 1, 101, 1, 1), torch.full((2, 1, 101, 1, 2), 3.0)]
)
@torch.no_grad()
def test_attention_in_chunks_equals_the_whole(geometry, unit, shortcuts, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    bridge = Bridge(12, 2, 2, geometry, inner=8)
    for weight in bridge.parameters():
        nn.init.normal_(weight, std=0.5)
    given = (
        torch.randn(2, 101, 12),
        torch.rand(1, 2, 101, 2) * 30,
        torch.randn(2, 2, 5, 12),
        torch.rand(2, 2, 5, 2) * 30,
    )
    expected = bridge(*given, unit)
    many_queries.chunk_bridges(bridge)
    assert type(bridge) is not Bridge
    assert_close(bridge(*given, unit), expected, atol=1e-4, rtol=1e-4)


def test_training_takes_the_short_cut_to_the_same_gradients(shortcuts):
    plain = narrow_network("faster-rcnn-sabl")
    tuned = copy.deepcopy(plain)
    prepare_for_training(tuned, Recipe(frozen_stride=0))
    for network in (plain, tuned):
        sum(network.losses(*drawn_batch()).values()).backward()
    assert shortcuts and tuned.state_dict().keys() == plain.state_dict().keys()
    for found, wanted in zip(tuned.parameters(), plain.parameters(), strict=True):
        assert_close(found.grad, wanted.grad, atol=1e-4, rtol=1e-3)
