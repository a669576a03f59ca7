"""Dummy data and small models for the model's tests."""

import functools

import torch

from bidaf.data.dummy import build_dummy_embedding_assets, generate_dummy_questions
from bidaf.data.split import TokenizedSplit
from bidaf.data.tokenization import tokenize_questions
from bidaf.data.vocabulary import EmbeddingResources
from bidaf.model.bidaf import BiDAF
from bidaf.search.config.loader import load_search
from bidaf.search.space import SearchSpace


@functools.cache
def get_dummy_split():
    return TokenizedSplit(tokenize_questions(generate_dummy_questions(140), "en"))


@functools.cache
def get_dummy_resources():
    assets = build_dummy_embedding_assets(get_dummy_split(), ["glove"], 20)
    return EmbeddingResources.from_assets(assets)


def build_model(preset, overrides=(), weight_scale=2.5):
    """Return a small model. Scaled weights give peaked distributions, which expose errors."""
    resources = get_dummy_resources()
    torch.manual_seed(0)
    overrides = {"model.hidden": 12, "model.dropout": 0} | dict(overrides)
    model = BiDAF(SearchSpace(load_search(preset, overrides)).resolve_settings({}).model, resources)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.mul_(weight_scale)
    return model
