"""Callbacks observe a search: they display it, or copy its records for other tools."""

from bidaf.search.callbacks.base import Callback, CallbackList, register_callback

__all__ = ["Callback", "CallbackList", "register_callback"]
