"""Turning MMDetection's and the RelationNet++ release's checkpoints into tightbox models."""

from tightbox.importing.conversion import import_checkpoint

__all__ = ["import_checkpoint"]
