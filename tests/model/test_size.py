"""The size formulas equal what the network itself has and computes."""

import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from torch import nn

from bidaf.data.collation import Batch, PaddedSequences
from bidaf.data.vocabulary import EmbeddingResources, Vocabulary, WordVectors
from bidaf.model import settings as model_settings
from bidaf.model.bidaf import BiDAF
from bidaf.model.embeddings import Embedding
from bidaf.model.plugin_size import count_flops, count_parameters
from bidaf.model.recurrent import LSTMPair
from bidaf.model.settings import ExtraSettings, ModelSettings
from bidaf.model.size import compute_model_size
from bidaf.settings import unflatten_dict
from bidaf.storage.assets import Asset, to_arrow_strings
from bidaf.train.settings import TrialSettings

CONTEXT_LENGTH, QUESTION_LENGTH = 5, 3
WORDS = [f"word{index}" for index in range(CONTEXT_LENGTH + QUESTION_LENGTH)]
SIZES, CELLS = st.integers(1, 7), st.sampled_from(["lstm", "gru"])
SWITCHES = [name for name, field in ModelSettings.model_fields.items() if field.annotation is bool]
STRATEGIES = {
    **dict.fromkeys([*SWITCHES, "words.trainable_copy", "subwords.frozen"], st.booleans()),
    **dict.fromkeys(["hidden", "merge.hidden", "merge.width"], SIZES),
    **{f"chars.{name}": SIZES for name in ("dim", "kernel", "length")},
    **{f"subwords.{name}": SIZES for name in ("dim", "kernel", "pieces", "channels")},
    **dict.fromkeys(["bottleneck", "chars.channels"], st.none() | SIZES),
    **{f"{name}.cell": CELLS for name in ("encoder", "modelling", "output")},
    **{f"{name}.layers": st.integers(1, 2) for name in ("encoder", "modelling", "output")},
    "words.vectors": st.sampled_from([["a"], ["a", "b"], []]),
    "chars.encoder": st.sampled_from(["cnn", "flat", "none"]),
    "subwords.encoder": st.sampled_from(["cnn", "concat", "none"]),
    "subwords.pretrained": st.sampled_from([None, "train:svd"]),
    "merge.kind": st.sampled_from(["mlp", "concat"]),
}


@pytest.fixture(scope="module")
def resources():
    """The tables are large enough that no convolution takes its shortcut for a small one."""
    assets = {
        f"vectors.{name}": WordVectors.build_asset(WORDS, np.ones((8, dim)), np.ones(dim), name)
        for name, dim in {"a": 3, "b": 4}.items()
    }
    assets["vocabulary"] = Vocabulary.to_asset(to_arrow_strings(WORDS), np.arange(48, 90), 5, True)
    assets["subwords"] = Asset.from_arrays({"pieces": to_arrow_strings(map(str, range(30)))})
    return EmbeddingResources.from_assets(assets)


def assert_size_equals_network(settings, resources):
    # A trial's model is built from its active settings only.
    active_settings = ModelSettings.model_validate(unflatten_dict(settings.flatten_active()))
    model = BiDAF(active_settings, resources).eval()
    context, question = (
        PaddedSequences(words, torch.tensor([len(words)]))
        for words in torch.arange(len(WORDS))[:, None].split(CONTEXT_LENGTH)
    )
    forms, labels = torch.ones(len(WORDS), 3, dtype=torch.int64), torch.zeros(1)
    batch = Batch(model.embedder.compute_features(WORDS), forms, context, question, labels, labels)
    with count_flops() as counter:
        model(batch)
    size = compute_model_size(settings, resources, CONTEXT_LENGTH, QUESTION_LENGTH)
    assert size == (count_parameters(model), counter.get_total_flops() / 1e6)


@given(values=st.fixed_dictionaries(STRATEGIES))
def test_compute_model_size_any_settings_equals_the_network(resources, values):
    settings = ModelSettings.model_validate(unflatten_dict(values))
    assume(not TrialSettings(model=settings).find_validation_error())
    assert_size_equals_network(settings, resources)


class ElmanPair(LSTMPair):
    one_way = nn.RNN


class LengthEmbedding(Embedding):
    def __init__(self, settings, resources):
        super().__init__()
        self.width, self.vectors = 6, nn.Linear(1, 6)

    def features(self, words):
        return torch.tensor([[float(len(word))] for word in words])

    def forward(self, features):
        return self.vectors(features)


def test_compute_model_size_plugins_equals_the_network(resources, monkeypatch):
    monkeypatch.setitem(model_settings.CELLS, "elman", ElmanPair)
    monkeypatch.setitem(
        model_settings.EMBEDDING_REGISTRY, "length", (ExtraSettings, LengthEmbedding)
    )
    values = {"hidden": 4, "encoder.cell": "elman", "extra.length": {}, "words.vectors": ["a"]}
    settings = ModelSettings.model_validate(unflatten_dict(values))
    rng_state = torch.get_rng_state()
    compute_model_size(settings, resources)
    assert torch.equal(torch.get_rng_state(), rng_state)
    assert_size_equals_network(settings, resources)
