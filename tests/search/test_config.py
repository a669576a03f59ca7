import subprocess
import sys

import pytest

from bidaf.errors import UserError
from bidaf.search.config.loader import load_search
from bidaf.search.run_setup import compute_rungs
from bidaf.search.space import SearchSpace
from tests.helpers import YAML_ALIAS_BOMB, run_command


@pytest.fixture
def load_text(tmp_path):
    def load_text(text, overrides=()):
        (tmp_path / "s.yaml").write_bytes(text.encode() if isinstance(text, str) else text)
        return load_search(tmp_path / "s.yaml", overrides)

    return load_text


@pytest.mark.parametrize(
    "text",
    [
        "train: {lr: 0.001}\nmodel: {encoder: {cell: gru}}",
        "train.lr: 1e-3\nmodel.encoder.cell: GRU",
        "\ufeff---\r\n# note\r\ntrain:\r\n  lr: 1.0E-3 \r\n\r\nmodel.encoder:\r\n  cell: 'Gru'\r\n",
        '{"train.lr": "1e-3", "model": {"encoder.cell": "gru"}}',
    ],
)
def test_load_search_equivalent_yaml_forms_give_the_same_config(load_text, text):
    assert (
        load_text(text).fixed
        == load_text("base: fast", ["train.lr=1e-3", "model.encoder.cell=gru"]).fixed
    )


def test_load_search_language_no_is_a_string(load_text):
    """YAML 1.1 reads `no` as false, but it is the language code of Norwegian."""
    assert load_text("data.language: no").data.language == "no"


def test_load_search_paths_are_resolved_once_and_otherwise_unchanged(
    load_text, tmp_path, monkeypatch
):
    monkeypatch.setenv("HOME", "/home/ann")
    monkeypatch.chdir("/")
    search = load_text("data: {train: my data/t.json, dev: ~/d.json}", ["data.test=a, b #1.json"])
    paths = search.data.train, search.data.dev, search.data.test
    assert paths == (str(tmp_path / "my data/t.json"), "/home/ann/d.json", "/a, b #1.json")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "base: fast\nspace:\n  model.dropuot: {float: [0, 0.5]}",
            r"line 3: model.dropuot.*mean model.dropout\?",
        ),
        ("budget:\n  trails: 3", r"line 2: budget.trails.*mean budget.trials\?"),
        ("base: fats", r"line 1.*mean fast\?"),
        ("base: fast\nmodel.encoder.cell: gur", r"line 2.*mean gru\?"),
        ("seed: 1\nseed: 2", "line 2.*duplicate key"),
        ("train.lr: 1\ntrain: {lr: 2}", "line 2.*duplicate key"),
        ("budget:\n\ttrials: 3", "line 2.*tab"),
        ("space:\n  train.lr: {float: [1e-2, 1e-3]}", "line 2.*reversed"),
        ("space:\n  model.dropout: {float: [0, 0.3], log: true}", "line 2.*cannot start at 0"),
        ("space:\n  model.dropout: {float: [0, 1.5]}", "line 2.*less than 1"),
        ("space:\n  model.hidden: {float: [8, 64]}", "line 2.*Use `int`"),
        ("space:\n  model.subwords.vocab_size: {int: [100, 900]}", "line 2.*must be `choice`"),
        ("space:\n  model.dropout: [0.1, 0.2]", "line 2.*expected one of"),
        ("space: {model.dropout: {choice: [0.1, 0.2]}}\nseeds: 2", "line 2.*either"),
        ("model.words.vectors: [golve]", r"line 1.*mean glove\?"),
        ("data.train: mine.json", "line 1.*needs data.dev too"),
        ("budget.epochs: .nan", "line 1.*finite"),
        ("budget.trials: true", "line 1.*not values"),
        ("", "has no keys"),
        ("base: é".encode("latin-1"), "not UTF-8"),
        pytest.param("#" * 200_000, "the limit", id="large"),
        pytest.param("a: " + "[" * 5000, "20 levels", id="deep"),
        pytest.param(YAML_ALIAS_BOMB, "aliases expanded", id="aliases"),
    ],
)
def test_load_search_invalid_file_raises_with_line_and_cause(load_text, text, message):
    with pytest.raises(UserError, match=message):
        load_text(text)


@pytest.mark.parametrize(
    "text",
    [
        "train.optimizer: Adadelta",
        "space: {train.optimizer: {choice: [muon, adadelta]}}",
        "grid: {train.optimizer: [muon, adadelta]}",
        "variants: {old: {train: {optimizer: adadelta}}}",
        "grid: {preset: [baseline, fast]}\ntrain.optimizer: adadelta",
        "base: slow.yaml\ntrain.optimizer: adamw",
    ],
)
def test_load_search_learning_rate_inherited_from_another_optimizer_raises(
    load_text, tmp_path, text
):
    (tmp_path / "slow.yaml").write_text("base: baseline\ntrain.lr: 0.3")
    message = r"would inherit train\.lr=0\.(003|3), which is a learning rate for"
    with pytest.raises(UserError, match=message):
        load_text(text)
    assert load_text(text, ["train.lr=null"]).fixed["train.lr"] is None


def test_load_search_base_file_inheriting_another_optimizers_learning_rate_raises(
    load_text, tmp_path
):
    (tmp_path / "mine.yaml").write_text("train.optimizer: adadelta")
    with pytest.raises(UserError, match=r"mine\.yaml, line 1.*rate for muon"):
        load_text("base: mine.yaml")


@pytest.mark.parametrize(("optimizer", "default_lr"), [("adadelta", 0.5), ("muon", 0.002)])
def test_paper_preset_learning_rate_scales_with_the_optimizer_default(optimizer, default_lr):
    search = load_search("paper-orchestra", {"train.optimizer": optimizer})
    settings_by_preset = {
        point.params["preset"]: SearchSpace(search).resolve_grid_point(point).settings
        for point in search.points
    }
    learning_rates = [
        settings_by_preset[name].train.learning_rate for name in ("char-lstm", "char-lr04")
    ]
    assert learning_rates == pytest.approx([default_lr, 0.8 * default_lr])


def test_load_search_override_removes_its_key_from_the_space():
    search = load_search("embeddings", ["model.dropout=0.3"])
    assert "model.dropout" not in search.space
    assert SearchSpace(search).resolve_settings({}).model.dropout == 0.3


def test_embeddings_search_varies_embeddings_dropout_cell_and_schedule():
    keys = ["words.vectors", "subwords.vocab_size", "subwords.dim", "dropout", "encoder.cell"]
    assert {*(f"model.{key}" for key in keys), "train.schedule.kind"} <= set(
        load_search("embeddings").space
    )


def test_compute_rungs_small_training_set_delays_the_first_rung():
    search = load_search("embeddings")
    batch_size = SearchSpace(search).resolve_settings({}).train.batch_size
    assert compute_rungs(search, 2000 * batch_size) == [0.25, 0.75, 2.25]
    assert compute_rungs(search, 20 * batch_size) == [2.5]


@pytest.mark.parametrize("command", ["run", "check", "prepare"])
def test_command_invalid_file_exits_before_slow_imports_and_downloads(tmp_path, command):
    (tmp_path / "s.yaml").write_text("budget: {trails: 3}")
    args = [sys.executable, "-X", "importtime", "-m", "bidaf.search", command, "s.yaml"]
    result = subprocess.run(args, cwd=tmp_path, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.returncode == 2 and not imported & {"torch", "ray", "spacy", "optuna", "pooch"}
    assert [path.name for path in tmp_path.iterdir()] == ["s.yaml"]


def test_prepare_prints_a_data_summary():
    output = run_command("bidaf.search", "prepare", "quick", "--demo").stdout
    assert "synthetic" in output and "2400" in output and "within reach is 100.0" in output
    assert "vectors.glove covers" in output
