"""Searches: their files, sampling, early stopping and execution on Ray."""

from typing import TYPE_CHECKING

from bidaf.lazy import make_lazy_getattr

if TYPE_CHECKING:
    from bidaf.runs.writer import prune
    from bidaf.search.api import run_search, train
    from bidaf.search.config.loader import load_search
    from bidaf.search.cost_estimate import check
    from bidaf.search.data_summary import prepare
    from bidaf.search.retraining import retrain
    from bidaf.search.steering import add_trial, stop_trial
    from bidaf.search.trial_export import export_config
    from bidaf.search.trial_logs import read_logs

__all__ = [
    "add_trial",
    "check",
    "export_config",
    "load_search",
    "prepare",
    "prune",
    "read_logs",
    "retrain",
    "run_search",
    "stop_trial",
    "train",
]
__getattr__ = make_lazy_getattr(
    {
        "add_trial": "bidaf.search.steering",
        "check": "bidaf.search.cost_estimate",
        "export_config": "bidaf.search.trial_export",
        "load_search": "bidaf.search.config.loader",
        "prepare": "bidaf.search.data_summary",
        "prune": "bidaf.runs.writer",
        "read_logs": "bidaf.search.trial_logs",
        "retrain": "bidaf.search.retraining",
        "run_search": "bidaf.search.api",
        "stop_trial": "bidaf.search.steering",
        "train": "bidaf.search.api",
    }
)
