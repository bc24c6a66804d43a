"""Typed descriptions of networks. Only the builders in `tightbox.models` read them."""

from tightbox.architectures.tight import TightArchitecture

Architecture = TightArchitecture

__all__ = ["Architecture", "TightArchitecture"]
