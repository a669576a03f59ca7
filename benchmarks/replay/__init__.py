"""Replays real samplers and schedulers over recorded learning curves, in simulated time."""
