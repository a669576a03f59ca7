"""The built-in search files and presets."""

import random
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from analysis import ensemble
from benchmarks.fixtures import prepare_trial_assets
from bidaf.search.config.loader import load_search
from bidaf.search.config.presets import BUILTIN_SEARCH_PATHS
from bidaf.search.space import SearchSpace, make_random_suggester
from bidaf.train.trainer import Trainer
from tests.helpers import CPU, ROOT, run_command, run_local_search


@pytest.mark.parametrize("name", BUILTIN_SEARCH_PATHS)
@settings(max_examples=8)
@given(seed=st.integers(0, 10**6))
def test_builtin_search_any_config_builds_and_trains_a_step(preprocessor, name, seed):
    search, rng = load_search(name, demo=True), random.Random(seed)
    space = SearchSpace(search)
    config = (
        space.sample_config(make_random_suggester(rng))
        if search.space
        else space.resolve_grid_point(rng.choice(search.points))
    )
    trainer = Trainer(
        config.settings, 1, prepare_trial_assets(search, config.settings, preprocessor), CPU
    )
    initial_weights = trainer.serialize_ema_weights()
    trainer.train_step()
    assert not trainer.has_diverged and trainer.serialize_ema_weights() != initial_weights


@pytest.mark.parametrize("name", BUILTIN_SEARCH_PATHS)
def test_builtin_search_demo_completes_every_trial(tmp_path, name):
    assert load_search(name).data.train == "squad-v2/train"
    overrides = {"budget.trials": 3} if load_search(name).space else {"seeds": 1}
    run = run_local_search(tmp_path, name, {"budget.epochs": 0.05} | overrides)
    assert len(run.trials) == load_search(name, overrides).max_trials
    assert {trial.state for trial in run.trials} == {"completed"}
    if name == "paper-orchestra":
        members = ensemble(run, members="e5").build_member_rows()
        expected = ["w2v-glove", "char-lstm", "char-2gru", "w2v-glove-char"]
        assert [(m["preset"], m["weight"]) for m in members] == [(n, 0.25) for n in expected]


def test_paper_preset_demo_beats_the_no_answer_baseline(tmp_path):
    assert run_local_search(tmp_path, "char-v2").rank_trials()[0][1].answerable_f1 > 10


@pytest.mark.ray
def test_documented_embedding_plugin_works_in_search_ensemble_and_ask(tmp_path):
    page = (ROOT / "docs/extending.md").read_text()
    for language, name in (("python", "word_shapes.py"), ("yaml", "shapes.yaml")):
        (tmp_path / name).write_text(re.search(f"```{language}\n(.*?)```", page, re.S)[1])
    options = {"cwd": tmp_path, "env": {"BIDAF_PLUGINS": "word_shapes"}}
    small_budget = "budget.trials=4", "budget.epochs=0.2"
    status = run_command(
        "bidaf.search", "run", "shapes.yaml", "--demo", *small_budget, **options
    ).stdout
    assert "4 completed" in status and "extra.shapes.dim=" in status
    members = "--method", "top", "--size", "4"
    run_command(
        "analysis", "ensemble", "runs/shapes-demo", "--out", "model", *members, cwd=tmp_path
    )
    ask_args = "bidaf", "ask", "model", "--context", "In 1901.", "--question", "When?"
    assert "no_answer_probability" in run_command(*ask_args, **options).stdout
    assert "BIDAF_PLUGINS" in run_command(*ask_args, cwd=tmp_path, expect=2).stderr
