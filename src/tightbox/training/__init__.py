"""Fitting a detector to a dataset."""
