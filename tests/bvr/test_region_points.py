import torch
from known_answers import as_targets

from tightbox.bvr.points import Points
from tightbox.bvr.regions import RegionPoints, region_point_losses
from tightbox.nn.grid import grid_of
from tightbox.nn.matchers import Matches


def test_a_region_learns_only_the_points_that_its_window_holds():
    logits, yes = torch.zeros(1, 3, 16, 1, requires_grad=True), torch.ones(1, 1, dtype=torch.bool)
    grid, window = grid_of([torch.zeros(4, 4)], [1]), torch.tensor([[[0.0, 0, 40, 40]]])
    targets = as_targets([torch.tensor([[5.0, 5, 65, 25]])], [torch.tensor([0])])
    found = RegionPoints(Points(logits, torch.zeros(1, 3, 16, 2)), grid, window)
    score, offset = region_point_losses(found, Matches(yes.long() * 0, yes, ~yes, yes.float()), targets)
    score.backward()
    assert (logits.grad[0, :, :, 0] < 0).nonzero().tolist() == [[0, 7], [1, 0]]  # the centre and the top-left corner
    assert offset == 0
