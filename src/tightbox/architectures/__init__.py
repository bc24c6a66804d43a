"""Typed descriptions of networks. Only the builders in `tightbox.models` read them."""

from tightbox.architectures.catalog import MODEL_NAMES, Architecture, architecture_for
from tightbox.architectures.papers import PaperArchitecture
from tightbox.architectures.settings import Option, apply_settings, options_of, parse_settings
from tightbox.architectures.tight import TightArchitecture

__all__ = [
    "MODEL_NAMES",
    "Architecture",
    "Option",
    "PaperArchitecture",
    "TightArchitecture",
    "apply_settings",
    "architecture_for",
    "options_of",
    "parse_settings",
]
