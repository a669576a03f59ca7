import io
import json
import random

import numpy as np
import pytest
import sentencepiece

from analysis import ensemble
from analysis.ensembling.redaction import redact_asset, redact_locations
from bidaf import Predictor, UserError
from bidaf.data.readers import read_questions
from bidaf.data.settings import SubwordVocabularySettings
from bidaf.data.subwords import build_subwords
from bidaf.data.vocabulary import SubwordTokenizer, Vocabulary
from bidaf.search import train
from bidaf.storage.assets import Asset, AssetStore, to_arrow_strings
from bidaf.storage.directory import Directory
from tests.helpers import CASES, ROOT, make_split, run_command, run_local_search

PRIVATE_DATA = CASES / "private-text.jsonl"
OVERRIDES = {
    "data.train": str(PRIVATE_DATA),
    "data.dev": str(CASES / "dev.json"),
    "data.trained_width": 8,
    "vectors.glove": "train:word2vec",
    "model.hidden": 8,
    "budget.epochs": 2,
}
# `self_test_data`, as an older SentencePiece stores it.
SAMPLE_FIELD = b"\x22\x0e\x0a\x0c\x0a\x0aby a river"
PLUGIN_SOURCE = """
import json
from pathlib import Path

import torch

from bidaf.model.embeddings import Embedding, register_embedding
from bidaf.model.settings import ExtraSettings


class ListedSettings(ExtraSettings):
    file: str = ""


@register_embedding("listed", ListedSettings)
class Listed(Embedding):
    def __init__(self, settings, resources):
        super().__init__()
        self.width, self.names = 1, json.loads(Path(settings.file).read_text())

    def features(self, words):
        return torch.tensor([[float(word in self.names)] for word in words])

    def forward(self, features):
        return features
"""


def read_word_lists(model):
    (member,) = Predictor(model).manifest.members
    assets = {role: AssetStore(Directory(model)).get(key) for role, key in member.assets.items()}
    return {
        role: asset.get_column("words").to_pylist()
        for role, asset in assets.items()
        if "words" in asset
    }


def build_in_order_of_appearance(train, parent=None):
    """Return the vocabulary as release 0.7.0 stored it."""
    characters = np.array([*map(ord, dict.fromkeys("".join(train.words)))], np.uint32)
    return Asset.from_arrays(
        {"words": to_arrow_strings(train.words), "characters": characters}, max_answer=15
    )


@pytest.mark.parametrize("is_released_format", [False, True])
@pytest.mark.parametrize("trainable", [False, True])
def test_export_reveals_no_word_order(tmp_path, monkeypatch, trainable, is_released_format):
    if is_released_format:
        monkeypatch.setenv("BIDAF_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(Vocabulary, "build_asset", build_in_order_of_appearance)
    run = train("fast", OVERRIDES | {"model.words.trainable_copy": trainable}, out=tmp_path / "run")
    ensemble(run, tmp_path / "model")
    word_lists = read_word_lists(tmp_path / "model")
    assert all(words == sorted(words) for words in word_lists.values()) and len(word_lists) == 2
    assert (word_lists["vocabulary"] != [""]) == trainable
    exported, original = (
        Predictor(m).predict_log_probs(run.load_split("dev")) for m in (tmp_path / "model", run)
    )
    np.testing.assert_allclose(exported.values, original.values, atol=1e-5)


@pytest.mark.parametrize("method", ["bpe", "unigram"])
def test_prepared_assets_do_not_depend_on_text_order(method):
    def build_assets(seed):
        questions = read_questions(PRIVATE_DATA, labelled=True)
        split = make_split(*random.Random(seed).sample(questions, len(questions)))
        subwords = build_subwords(SubwordVocabularySettings(method=method), split)
        return Vocabulary.build_asset(split).buffer, subwords.buffer

    assert build_assets(0) == build_assets(1)


def test_export_clears_sentencepiece_corpus_path_and_samples(tmp_path):
    corpus, model = tmp_path / "corpus.txt", io.BytesIO()
    corpus.write_text(
        "".join(f"{q.context}\n" for q in read_questions(PRIVATE_DATA, labelled=True))
    )
    sentencepiece.SentencePieceTrainer.train(
        input=corpus, model_writer=model, vocab_size=80, minloglevel=2
    )
    (tmp_path / "pieces.model").write_bytes(model.getvalue() + SAMPLE_FIELD)
    settings = SubwordVocabularySettings(
        method="sentencepiece", file=str(tmp_path / "pieces.model")
    )
    original = build_subwords(settings, None)
    redacted = redact_asset("subwords", original)
    assert str(corpus).encode() in bytes(original.buffer)
    assert not any(text in bytes(redacted.buffer) for text in (bytes(corpus), b"by a river"))
    expected = SubwordTokenizer(original).segment_words(["Dunmore"])
    assert SubwordTokenizer(redacted).segment_words(["Dunmore"]) == expected


def test_redact_locations_drops_directories_and_queries():
    values = {
        "train.init_from": "s3://bucket/private/model?endpoint_override=http://host:9000",
        "preset": "../private/base.yaml",
        "model.extra.listed.files": ["~/private/a.txt", "/private/b.txt"],
        "variant": "and/or",
    }
    expected = ["model", "base.yaml", ["a.txt", "b.txt"], "and/or"]
    assert list(redact_locations(values).values()) == expected


def test_card_names_only_used_vectors_and_no_path(tmp_path):
    preset = tmp_path / "preset.yaml"
    preset.write_text("base: fast")
    run = run_local_search(
        tmp_path / "run", "fast", OVERRIDES | {"grid.preset": [str(preset)]}, demo=False
    )
    ensemble(run, tmp_path / "model")
    card = (tmp_path / "model/README.md").read_text()
    assert "train:word2vec" in card and "google" not in card and "preset.yaml" in card
    assert not any(bytes(tmp_path) in p.read_bytes() for p in tmp_path.glob("model/**/*.*"))


def test_export_names_plugin_and_reads_plugin_file_from_model_directory(tmp_path):
    (tmp_path / "listed_words.py").write_text(PLUGIN_SOURCE)
    names, model = tmp_path / "names.json", tmp_path / "model"
    names.write_text('["Ann"]')
    env = {"BIDAF_PLUGINS": "listed_words", "PYTHONPATH": f"{tmp_path}:{ROOT}"}
    overrides = "budget.epochs=0.1", f"model.extra.listed.file={names}"
    run_command("bidaf", "train", "fast", "--demo", *overrides, "--out", tmp_path / "run", env=env)
    ensemble(tmp_path / "run", model)
    card = (model / "README.md").read_text()
    assert "embedding listed: list the module listed_words" in card and "Copy names.json" in card
    assert not any(bytes(tmp_path) in path.read_bytes() for path in model.rglob("*.*"))
    with pytest.raises(UserError, match="no embedding 'listed'"):
        Predictor(model)
    ask_args = "bidaf", "ask", model, "--question", "Who?", "--context", "Ann."
    assert "names.json" in run_command(*ask_args, env=env, expect=2).stderr
    names.rename(model / "names.json")
    assert json.loads(run_command(*ask_args, env=env).stdout)["probability"] > 0
