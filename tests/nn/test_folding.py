import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from tightbox.nn.backbone import Backbone
from tightbox.nn.folding import fold_norms_for_good, fold_norms_in_training


def backbone(name):
    torch.manual_seed(0)
    network = Backbone(name, (8, 32), pretrained=False).double().eval()
    for norm in network.modules():
        if isinstance(norm, nn.BatchNorm2d):
            for values in (norm.weight.data, norm.bias.data, norm.running_mean, norm.running_var):
                values.uniform_(0.5, 1)
    network.probe = lambda: torch.zeros(1, 3, 64, 64, dtype=torch.float64)
    return network


def norms(network):
    return sum(isinstance(layer, nn.BatchNorm2d) for layer in network.modules())


# The last two put norms before their convolutions, where folding the wrong pair would go unnoticed.
@pytest.mark.parametrize("name", ["mobilenetv3_small_050", "resnet10t", "resnetv2_18", "densenet121"])
def test_folding_for_good_keeps_the_outputs(name):
    network, images = backbone(name), torch.randn(1, 3, 64, 64, dtype=torch.float64)
    expected, before = network(images), norms(network)
    fold_norms_for_good(network)
    assert_close(network(images), expected)
    assert norms(network) < before


@pytest.mark.parametrize("live", [False, True])
def test_folding_in_training_keeps_gradients_and_the_state_dict(live):
    plain, images = backbone("mobilenetv3_small_050"), torch.randn(2, 3, 64, 64, dtype=torch.float64)
    folded = copy.deepcopy(plain)
    fold_norms_in_training(folded)
    for network in (plain, folded):
        network.train(live)(images)[-1].square().mean().backward()
    assert_close([weight.grad for weight in folded.parameters()], [weight.grad for weight in plain.parameters()])
    assert_close(folded.state_dict(), plain.state_dict())
