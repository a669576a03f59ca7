"""Vega-Lite charts of a run."""
