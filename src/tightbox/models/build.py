"""From a spec to a network."""

import torch

from tightbox.architectures import TightArchitecture
from tightbox.models.assembly import paper_detector
from tightbox.models.tight import TightDetector
from tightbox.nn.detector import Detector, Normalize
from tightbox.spec import ModelSpec


def build(spec: ModelSpec, pretrained: bool = False) -> Detector:
    """A network with fresh weights; `pretrained` downloads its backbone's."""
    pixels = spec.preprocessing
    normalize = Normalize(pixels.mean, pixels.std, pixels.bgr)
    network: Detector
    if isinstance(spec.architecture, TightArchitecture):
        network = TightDetector(spec.architecture, len(spec.names), normalize, pretrained)
    else:
        network = paper_detector(spec.architecture, len(spec.names), normalize, pretrained)
    return network.to(memory_format=torch.channels_last)
