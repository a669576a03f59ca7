"""Executors run a search's tasks: in this process, or on Ray Tune."""
