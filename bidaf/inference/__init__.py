"""Span decoding, metrics, no-answer thresholds, and the predictor."""
