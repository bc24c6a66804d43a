"""Starting a network from another model's weights."""

from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

from tightbox.bvr.points import POINT_TYPES
from tightbox.errors import TightboxError
from tightbox.nn.detector import Detector


@torch.no_grad()
def adopt_weights(network: Detector, names: Sequence[str], source: Path, source_names: Sequence[str]) -> None:
    """Copy every weight from the model at `source`, matching classes by name.

    A new class starts as the mean of the old ones, which already tells objects from background.
    """
    theirs, ours = load_file(source), network.state_dict()
    if tuple(names) != tuple(source_names):
        for key in theirs.keys() & network.class_parameters():
            theirs[key] = _for_classes(key, theirs[key].float(), source_names, names)
    if not any(key.startswith("enricher.") for key in theirs):  # BVR starts as the plain head, so it can be added
        theirs |= {key: tensor for key, tensor in ours.items() if key.startswith("enricher.")}
    misfits = [key for key, tensor in ours.items() if key not in theirs or theirs[key].shape != tensor.shape]
    if misfits:
        raise TightboxError(
            f"{source} has no weights that fit {misfits[0]} of the model as set. "
            "Leave out the settings that change its shape, or start `--from backbone`."
        )
    network.load_state_dict({key: theirs[key] for key in ours})


def _for_classes(key: str, rows: Tensor, old_names: Sequence[str], names: Sequence[str]) -> Tensor:
    """A predictor's weight or bias, rearranged for other classes.

    Its rows are a group for each anchor or type of point, and each group has the classes and then any other outputs.
    Only a stage's box predictor has several rows to a class.
    """
    layer, count = key.rpartition(".")[0], len(old_names)
    if layer.endswith(".locate"):
        groups = rows.reshape(1, count, -1)
    elif layer.endswith(".types.0"):  # BVR's one predictor for all points
        groups = rows.reshape(POINT_TYPES, len(rows) // POINT_TYPES, -1)
    elif ".stages." in layer:  # the background is last
        groups = rows.reshape(1, len(rows), -1)
    else:
        groups = rows.reshape(len(rows) // count, count, -1)
    known = groups[:, :count]
    chosen = [known.mean(1) if place is None else known[:, place] for place in _places(names, old_names)]
    return torch.cat([torch.stack(chosen, 1), groups[:, count:]], 1).reshape(-1, *rows.shape[1:])


def _places(names: Sequence[str], old_names: Sequence[str]) -> list[int | None]:
    """Where each class was. `Person` takes after `person`, unless there was a `Person` too."""
    exact = {name: place for place, name in enumerate(old_names)}
    folded = {name.casefold(): place for name, place in exact.items()}
    return [exact.get(name, folded.get(name.casefold())) for name in names]
