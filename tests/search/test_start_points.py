import pytest

from benchmarks.fake_search import FAKE_SEARCH_PATH, run_fake_search
from bidaf import UserError
from bidaf.search import load_search

FIRST_POINT, SECOND_POINT = {"train.lr": 0.002}, {"train.lr": 0.003, "model.chars.dim": 9}


def test_start_from_appended_point_runs_once_and_original_file_resumes(tmp_path, capsys):
    def run_search(trial_count, *points):
        overrides = {"budget.trials": trial_count, "start_from": list(points)}
        return [trial.settings for trial in run_fake_search(tmp_path, overrides).trials]

    run_search(3, FIRST_POINT)
    assert len(run_search(3, FIRST_POINT, SECOND_POINT)) == 3
    assert "1 point(s) of start_from have not run" in capsys.readouterr().err
    run_search(4, FIRST_POINT, SECOND_POINT)
    run_search(5, FIRST_POINT, SECOND_POINT)
    settings = run_search(6, FIRST_POINT)
    matches = [
        [i for i, s in enumerate(settings) if p.items() <= s.items()]
        for p in (FIRST_POINT, SECOND_POINT)
    ]
    assert matches == [[0], [3]]


def test_start_from_keys_outside_the_space_apply_to_that_trial_only(tmp_path):
    point = {"train.clip": 1.0, "model.subwords.vocab_size": 60, "train.batch_size": 5}
    overrides = {"budget.trials": 3, "start_from": [point, "char-v1"], "train.batch_size": 7}
    mapped, preset, sampled = run_fake_search(tmp_path, overrides).trials
    assert (mapped.settings["train.clip"], sampled.settings["train.clip"]) == (1, 5)
    assert mapped.assets["subwords"] != sampled.assets["subwords"]
    assert (preset.settings["model.verifier"], sampled.settings["model.verifier"]) == (False, True)
    assert {trial.settings["train.batch_size"] for trial in (mapped, preset, sampled)} == {7}


def test_start_from_in_a_grid_is_rejected():
    with pytest.raises(UserError, match=r"start_from: it needs a `space`"):
        load_search("fast", {"seeds": 2, "start_from": [FIRST_POINT]})


def test_start_from_base_is_accepted_when_overrides_fix_the_whole_space():
    fixed = {
        key: distribution.values[0] for key, distribution in load_search("quick").space.items()
    }
    assert len(load_search("quick", fixed).points) == 1


def test_start_from_unknown_vectors_are_rejected():
    with pytest.raises(UserError, match="not named under `vectors`"):
        load_search(FAKE_SEARCH_PATH, {"start_from": [{"model.words.vectors": ["unknown"]}]})
