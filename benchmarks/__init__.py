"""Benchmarks, the reference model and test fakes. See docs/performance.md for the results."""
