"""Starting a network from another model's weights."""

from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors.torch import load_file

from tightbox.errors import TightboxError
from tightbox.nn.detector import Detector


@torch.no_grad()
def adopt_weights(network: Detector, names: Sequence[str], source: Path, source_names: Sequence[str]) -> None:
    """Copy every weight from the model at `source`, matching classes by name.

    A new class starts as the mean of the old ones, which already tells objects from background.
    """
    theirs, ours = load_file(source), network.state_dict()
    if tuple(names) != tuple(source_names):
        for key in network.class_parameters():
            old = theirs.pop(key).float()
            if (len(old), len(ours[key])) == (len(source_names), len(names)):
                rows = [old[source_names.index(name)] if name in source_names else old.mean(0) for name in names]
                theirs[key] = torch.stack(rows)
            else:
                theirs[key] = ours[key]
    misfits = [key for key, tensor in ours.items() if key not in theirs or theirs[key].shape != tensor.shape]
    if misfits:
        raise TightboxError(
            f"{source} has no weights that fit {misfits[0]} of the model as set. "
            "Leave out the settings that change its shape, or start `--from backbone`."
        )
    network.load_state_dict({key: theirs[key] for key in ours})
