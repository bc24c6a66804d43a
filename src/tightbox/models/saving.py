"""A network and its spec as one safetensors file."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from tightbox.errors import TightboxError
from tightbox.model_file import encode_spec, read_spec
from tightbox.models.build import build
from tightbox.nn.detector import Detector
from tightbox.spec import ModelSpec
from tightbox.whole_files import write_whole


class _WithoutRandomWeights(TorchFunctionMode):
    """Skips drawing the weights that a file is about to replace, which is most of the time that building takes."""

    DRAWS = frozenset({Tensor.normal_, Tensor.uniform_, nn.init.normal_, nn.init.uniform_, nn.init.kaiming_uniform_})

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in self.DRAWS:
            return args[0] if args else kwargs["tensor"]
        return func(*args, **(kwargs or {}))


def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str]) -> None:
    plain = {
        name: tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, tensor in tensors.items()
    }
    write_whole(path, save(plain, metadata))


def save_network(path: Path, network: Detector, spec: ModelSpec) -> None:
    write_tensors(path, network.state_dict(), encode_spec(spec))


def load_network(path: Path) -> tuple[Detector, ModelSpec]:
    spec = read_spec(path)
    with _WithoutRandomWeights():
        network = build(spec)
    try:
        network.load_state_dict(load_file(path))
    except RuntimeError as error:
        raise TightboxError(
            f"{path}: its weights do not fit the architecture that it names. Use an undamaged copy of the model."
        ) from error
    return network.eval(), spec
