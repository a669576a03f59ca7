"""Schedulers decide which trials continue, pause or stop."""

from bidaf.search.schedulers.base import Decision, Scheduler, create_scheduler, register_scheduler

__all__ = ["Decision", "Scheduler", "create_scheduler", "register_scheduler"]
