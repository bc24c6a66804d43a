import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from tightbox.nn import regions
from tightbox.nn.boxes import take
from tightbox.nn.grid import flatten_levels, grid_of
from tightbox.nn.regions import RegionPool

STRIDES = (4, 8, 16, 32)


def test_sums_of_cells_equal_torchvisions_operator(monkeypatch):
    """Also for boxes that are tiny, hair-thin, empty, inverted or partly off the canvas."""
    torch.manual_seed(0)
    levels = [torch.randn(2, 3, 512 // stride, 640 // stride, requires_grad=True) for stride in STRIDES]
    corners = torch.rand(2, 200, 2) * 600 - 80
    boxes = torch.cat([corners, corners + torch.rand(2, 200, 2).square() * 800], -1)
    boxes[0, :4] = torch.tensor([[0, 0, 640, 512], [9, 9, 9, 30], [50, 50, 20, 20], [0, 7, 640, 7.2]])
    slope = torch.randn(2, 200, 3, 7, 7)

    def pooled_and_gradients():
        pooled = RegionPool(levels, STRIDES, 7)(boxes)
        return pooled, torch.autograd.grad((pooled * slope).sum(), levels)

    ours = pooled_and_gradients()
    monkeypatch.setattr(regions, "counting_is_free", lambda _: False)
    assert_close(ours, pooled_and_gradients(), atol=2e-4, rtol=1e-4)
    monkeypatch.setattr(RegionPool, "_by_operator", RegionPool._from_every_level)
    assert_close(ours, pooled_and_gradients(), atol=2e-4, rtol=1e-4)


@given(st.lists(st.tuples(st.integers(1, 5), st.integers(1, 5)), min_size=1, max_size=4))
def test_a_cells_neighbors_are_what_a_convolution_reads(shapes):
    levels = [torch.rand(1, 1, *shape) + 1 for shape in shapes]
    grid = grid_of(levels, STRIDES[: len(shapes)])
    window, exists = grid.neighbors(torch.arange(len(grid.centers)))
    read = take(flatten_levels(levels), window.reshape(1, -1)).view_as(window) * exists
    assert_close(read, torch.cat([torch.nn.functional.unfold(level, 3, padding=1)[0].T for level in levels]))
