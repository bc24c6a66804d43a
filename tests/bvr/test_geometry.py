import torch
from torch.testing import assert_close

from tightbox.bvr import geometry
from tightbox.bvr.geometry import DirectGeometry, SharedMap


def term_gradients_and_kept_values(term, displacements):
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: kept.append(tensor) or tensor, lambda tensor: tensor):
        found = term(displacements)
    return found, torch.autograd.grad(found.square().sum(), list(term.parameters())), sum(map(torch.numel, kept))


def test_a_map_made_in_strips_learns_the_same_and_keeps_no_hidden_layer(monkeypatch):
    torch.manual_seed(0)
    shared, displacements = SharedMap(64, 2, 60, log=False), torch.randn(1, 5, 3, 2) * 20
    *whole, kept_whole = term_gradients_and_kept_values(shared, displacements)
    monkeypatch.setattr(geometry, "HIDDEN_AT_ONCE", 61 * 64 * 25)
    *strips, kept_in_strips = term_gradients_and_kept_values(shared, displacements)
    assert_close(strips, whole)
    assert kept_in_strips < 61 * 61 * 64 / 4 < kept_whole


def test_at_its_nodes_the_map_is_the_direct_term():
    shared, direct = SharedMap(8, 2, 10, log=False), DirectGeometry(8, 2, log=False)
    direct.load_state_dict(shared.state_dict())
    nodes = torch.tensor([[[[3.0, -1], [-5, 4], [0, 0]]]])
    assert_close(shared(nodes * 10 / 11), direct(nodes))
