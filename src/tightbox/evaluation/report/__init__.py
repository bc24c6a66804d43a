"""An evaluation as one HTML page."""

from tightbox.evaluation.report.page import Subject, write_report

__all__ = ["Subject", "write_report"]
