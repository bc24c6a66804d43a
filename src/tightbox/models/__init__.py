"""Whole detectors, built from a spec."""
