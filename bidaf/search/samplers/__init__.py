"""Samplers propose the config of each new trial."""

from bidaf.search.samplers.base import Sampler, register_sampler

__all__ = ["Sampler", "register_sampler"]
