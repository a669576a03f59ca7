"""Selecting, scoring and exporting ensembles."""
