import pytest
import torch
from torch import nn

from tightbox.training.optimizers import Muon, rate_factor
from tightbox.training.recipe import Recipe


@pytest.mark.parametrize("shape", [(16, 48, 3, 3), (64, 16, 1, 1), (32, 32)])
def test_muon_moves_equally_far_along_strong_and_weak_directions(shape):
    torch.manual_seed(0)
    weight = nn.Parameter(torch.zeros(shape))
    rows, columns = weight.flatten(1).shape
    rank = min(rows, columns)
    left, right = torch.linalg.qr(torch.randn(rows, rank)).Q, torch.linalg.qr(torch.randn(columns, rank)).Q
    weight.grad = (left * torch.logspace(0, -1.5, rank) @ right.T).reshape(shape)
    Muon([{"params": [weight], "lr": 1.0}]).step()
    moved = -(left.T @ weight.detach().flatten(1) @ right).diagonal()
    assert moved.min() > 0 and moved.max() / moved.min() < 2
    assert weight.detach().square().mean().sqrt() == pytest.approx(0.2, rel=0.25)


@pytest.mark.parametrize(("steps", "peak"), [(20, 1), (16_000, 0.5)])
def test_the_rate_warms_up_and_decays_in_a_run_of_any_length(steps, peak):
    factors = [rate_factor(Recipe(), step, step / steps) for step in range(steps)]
    assert factors[0] < 0.05 and max(factors[: steps // 10 + 1]) == pytest.approx(peak) and factors[-1] < 0.1


def test_step_drops_follow_the_papers():
    recipe = Recipe(warmup_steps=500, drops=(8 / 12, 11 / 12))
    factors = [rate_factor(recipe, step, step / 12000) for step in (0, 250, 500, 7999, 8000, 11000)]
    assert factors == pytest.approx([0.001, 0.5005, 1, 1, 0.1, 0.01])
