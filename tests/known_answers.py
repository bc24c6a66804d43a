"""Reading the authors' known answers in ../shared/reference."""

import torch
from safetensors.torch import load_file
from torch.nn.utils.rnn import pad_sequence

from tightbox.architectures import apply_settings, architecture_for
from tightbox.importing.weights import convert_weights
from tightbox.nn.detector import Targets
from tightbox.nn.grid import grid_of

SIZE = torch.tensor([[128, 160]])
SHAPES = [(16, 20), (8, 10), (4, 5), (2, 3), (1, 2)]


class Answers(dict):
    """One file's arrays. Leaving its `with` block fails if any of them was never read."""

    def __init__(self, shared, name):
        super().__init__(load_file(shared / "reference" / f"{name}.safetensors"))
        self.unread = set(self)

    def __getitem__(self, key):
        self.unread.discard(key)
        return super().__getitem__(key)

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        assert kind or not self.unread, f"never compared: {sorted(self.unread)}"

    def each(self, name):
        return [self[f"{name}.{index}"] for index in range(5) if f"{name}.{index}" in self]

    def check(self, name, actual, tolerance=1e-4):
        torch.testing.assert_close(actual, self[name], atol=tolerance, rtol=tolerance, check_dtype=False)

    def check_each(self, name, actuals):
        assert len(actuals) == len(self.each(name))
        for index, actual in enumerate(actuals):
            self.check(f"{name}.{index}", actual)

    def check_detections(self, found):
        counts = (found.scores > 0).sum(1)
        for name, field in zip(("det_boxes", "det_scores", "det_labels"), found, strict=True):
            self.check_each(name, [rows[:count] for rows, count in zip(field, counts, strict=True)])

    def load_into(self, module, ours, theirs, layout):
        """Load the file's weights through the importer, as if under these prefixes in whole models."""
        weights = {theirs + name.removeprefix("weights."): self[name] for name in self if name.startswith("weights.")}
        wanted = {ours + name: tensor for name, tensor in module.state_dict().items()}
        converted = convert_weights(weights, wanted, layout)
        module.load_state_dict({name.removeprefix(ours): tensor for name, tensor in converted.items()})


def shaped(name, settings):
    return apply_settings(settings, architecture_for(name))[0]


def grid():
    return grid_of([torch.empty(shape) for shape in SHAPES], (8, 16, 32, 64, 128))


def as_targets(boxes, labels):
    """Pad one tensor of boxes and one of labels an image."""
    valid = pad_sequence([torch.ones(len(some), dtype=torch.bool) for some in labels], batch_first=True)
    boxes = torch.where(valid[..., None], pad_sequence(boxes, batch_first=True), torch.tensor([0.0, 0, 1, 1]))
    return Targets(boxes, pad_sequence(labels, batch_first=True), valid, valid & False, torch.arange(len(valid)))


def swap_sides(values, axis=-1):
    """Between our left, top, right, bottom and their left, right, top, bottom, on an axis of all four sides."""
    values = values.movedim(axis, -1)
    return values.unflatten(-1, (4, -1))[..., [0, 2, 1, 3], :].flatten(-2).movedim(-1, axis)


def outputs_of(layer):
    """A list that collects what the layer gives from now on."""
    seen = []
    layer.register_forward_hook(lambda _, __, output: seen.append(output))
    return seen
