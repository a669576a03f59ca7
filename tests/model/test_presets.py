import numpy as np
import pytest
import torch
from torch import nn

from bidaf import Predictor
from bidaf.data.collation import Collator
from bidaf.data.dummy import build_dummy_embedding_assets
from bidaf.data.vocabulary import EmbeddingResources
from bidaf.inference.sliding_window import compute_log_probs
from bidaf.model.bidaf import BiDAF
from bidaf.runtime.state_dicts import deserialize_state_dict
from bidaf.search import train
from bidaf.search.config.loader import load_search
from bidaf.search.config.presets import PRESET_PATHS
from bidaf.search.space import SearchSpace
from tests.helpers import CPU, build_trainer

# The projection's input size, and the cells (LSTM or GRU) of the encoder, modelling and output.
PAPER_ARCHITECTURES = {
    "baseline": (300, "LLL"),
    "char-v1": (300 + 100, "LLL"),
    "char-v2": (300 + 100, "LLL"),
    "subword-char-v1": (300 + 100 + 5 * 64, "LLL"),
    "subword-char-v2": (300 + 100 + 5 * 64, "LLL"),
    "subword-cnn": (300 + 100 + 100, "LLL"),
    "subword-mlp": (300 + 100, "LLL"),
    "subword-only": (300 + 100, "LLL"),
    "unfrozen-subword": (600 + 100 + 100, "LLL"),
    "unfrozen": (600 + 100, "LLL"),
    "w2v-null": (600, "LLL"),
    "w2v-glove": (600, "LLL"),
    "char-lstm": (300 + 300, "LLL"),
    "w2v-glove-char": (600 + 600, "LLL"),
    "char-1gru": (600, "LGL"),
    "char-2gru": (600, "GGL"),
    "char-3gru": (600, "GGG"),
    "char-decay": (600, "LLL"),
    "char-lr04": (600, "LLL"),
}


def load_preset_settings(preset):
    return SearchSpace(load_search(preset)).resolve_settings({})


@pytest.fixture(scope="module")
def resources(preprocessor):
    return EmbeddingResources.from_assets(
        build_dummy_embedding_assets(preprocessor.train_split, ["glove", "word2vec"], 300)
    )


def test_paper_architectures_cover_every_preset_except_fast():
    assert set(PRESET_PATHS) == {*PAPER_ARCHITECTURES, "fast"}


@pytest.mark.parametrize("preset", PAPER_ARCHITECTURES)
def test_preset_sizes_cells_and_training_settings_match_papers(resources, preset):
    settings, (embedding_size, cells) = load_preset_settings(preset), PAPER_ARCHITECTURES[preset]
    model = BiDAF(settings.model, resources)
    assert model.embedder.projection.weight.shape == (100, embedding_size)
    stacks = model.encoder, model.modelling, model.output.rnn
    input_sizes = [[layer.ahead.input_size for layer in stack.layers] for stack in stacks]
    assert input_sizes == [[100], [800, 200], [200]]
    assert "".join(type(stack.layers[-1].back).__name__[0] for stack in stacks) == cells
    assert (model.max_answer, settings.model.dropout) == (15, 0.2)
    assert model.early_attention is model.embedder.match is model.output.no_answer is None
    train_settings = settings.train
    assert (train_settings.optimizer, train_settings.batch_size, train_settings.clip) == (
        "adadelta",
        64,
        5,
    )
    assert (train_settings.averaging, train_settings.max_context, train_settings.crop) == (
        0.999,
        400,
        None,
    )
    learning_rate = train_settings.learning_rate * train_settings.schedule.compute_lr_factor(
        250, 3000, 100
    )
    assert learning_rate == pytest.approx(
        {"char-decay": 0.5 * 0.95**2, "char-lr04": 0.4}.get(preset, 0.5)
    )
    assert load_search(preset).budget.epochs == 30


def test_preset_embeddings_match_papers(resources):
    def build_embedder(preset):
        return BiDAF(load_preset_settings(preset).model, resources).embedder

    assert build_embedder("char-v1").parts["chars"].convolution.filters.weight.shape == (
        100,
        16 * 64,
    )
    assert build_embedder("char-lstm").parts["chars"].convolution.filters.weight.shape == (
        300,
        5 * 64,
    )
    merge_shapes = [
        module.weight.shape
        for module in build_embedder("subword-mlp").merge
        if isinstance(module, nn.Linear)
    ]
    assert merge_shapes == [(150, 200), (100, 150)]
    assert load_preset_settings("subword-cnn").model.subwords.vocab_size == 5000
    glove_only_rows = torch.tensor([[7, 0]])
    glove, zeros = build_embedder("w2v-null").parts["words"](glove_only_rows).chunk(2, 1)
    _, fallback = build_embedder("w2v-glove").parts["words"](glove_only_rows).chunk(2, 1)
    assert glove.any() and not zeros.any() and torch.equal(fallback, glove)


@pytest.mark.parametrize("preset", PRESET_PATHS)
def test_preset_training_reduces_nll_and_log_probs_survive_reload_and_rebatching(
    tmp_path, preprocessor, preset
):
    overrides = {"budget.epochs": 150, "train.fraction": 0.005, "train.batch_size": 6}
    overrides |= {"train.eval_every": 150, "train.lr_scale": 1}
    run = train(preset, overrides | {"objective": "nll"}, out=tmp_path, demo=True)
    trial, best_evaluation = run.rank_trials()[0]
    untrained = build_trainer(preprocessor, preset, overrides)
    initial_nll = untrained.create_evaluator().compute_metrics(untrained.predict_dev_log_probs())[
        "train_nll"
    ]
    assert trial.curve[-1].train_nll < 0.5 * initial_nll

    log_probs_path = trial.get_log_probs_path(best_evaluation.step)
    stored_log_probs = run.load_asset(log_probs_path).get_array("values")
    dev_split = run.load_split("dev")
    reloaded = Predictor(tmp_path, "cpu").predict_log_probs(dev_split)
    tolerance = 1e-3 if torch.cuda.is_available() else 1e-5
    np.testing.assert_allclose(reloaded.values.ravel(), stored_log_probs, atol=tolerance)
    model = untrained.model
    model.load_state_dict(
        deserialize_state_dict(
            run.read_weights(trial.get_weights_path(best_evaluation.step)), "weights"
        )
    )
    unbatched = compute_log_probs(
        model,
        Collator(dev_split, model.embedder.compute_features(dev_split.words), CPU),
        np.array([0]),
    )
    np.testing.assert_allclose(
        unbatched.values, reloaded.values[:, : reloaded.bounds[1]], atol=1e-4
    )
