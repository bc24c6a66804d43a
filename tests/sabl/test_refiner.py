import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from tightbox.sabl.refiner import sample_regions


@given(st.floats(2, 40), st.floats(2, 20), st.floats(1, 30), st.floats(1, 20))
def test_samples_lie_at_the_centres_of_the_bins(left, top, width, height):
    y, x = torch.meshgrid((torch.arange(12) + 0.5) * 4, (torch.arange(20) + 0.5) * 4, indexing="ij")
    boxes = torch.tensor([[[left, top, left + width, top + height]]])
    (samples,) = sample_regions(torch.stack([x, y])[None], 4, boxes, 5)
    steps = (torch.arange(5) + 0.5) / 5
    assert_close(samples[0], (left + steps * width).expand(5, 5), atol=1e-3, rtol=0)
    assert_close(samples[1], (top + steps * height)[:, None].expand(5, 5), atol=1e-3, rtol=0)
