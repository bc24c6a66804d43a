"""Tightening a dataset's labels or another detector's results, into a new folder with a page for review."""

from tightbox.refining.api import refine
from tightbox.refining.tightening import Refinement

__all__ = ["Refinement", "refine"]
