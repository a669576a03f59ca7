import statistics

import optuna
import pytest
from optuna.storages.journal import JournalFileBackend

from benchmarks.fake_search import FakeTrialRunner, compute_regret, run_fake_search
from bidaf.errors import NoEvaluatedTrialError
from bidaf.runs.reader import Run
from bidaf.runs.schema import TrialResult
from bidaf.search.space import to_canonical_json
from tests.helpers import deliver_result
from tests.search.helpers import run_fake_task, run_scripted_search


def load_study(run):
    backend = JournalFileBackend(str(run.directory.local / "optuna.log"))
    return optuna.load_study(study_name=None, storage=optuna.storages.JournalStorage(backend))


def compute_min_regret(run, epochs):
    """Return the lowest regret of trials completed within `epochs`, at one second per epoch."""
    completed = [
        t for t in run.trials if t.state == "completed" and t.curve[-1].search_seconds <= epochs
    ]
    return min(compute_regret(trial.settings) for trial in completed)


def test_tpe_with_asha_beats_random_search_at_equal_cost(tmp_path):
    tpe_regrets, random_regrets = [], []
    for seed in range(6):
        tpe_run = run_fake_search(tmp_path / f"tpe{seed}", {"seed": seed, "budget.trials": 50})
        random_overrides = {
            "seed": seed,
            "budget.trials": 10,
            "sampler": "random",
            "asha.enabled": False,
        }
        tpe_regrets.append(compute_min_regret(tpe_run, 60))
        random_regrets.append(
            compute_min_regret(run_fake_search(tmp_path / f"random{seed}", random_overrides), 60)
        )
    assert statistics.mean(tpe_regrets) < 0.6 * statistics.mean(random_regrets)


def test_tpe_extended_search_equals_uninterrupted_search(tmp_path):
    """Pausing is off, because a search resumes its paused trials when its budget ends."""
    uninterrupted = run_fake_search(
        tmp_path / "uninterrupted", {"budget.trials": 15, "asha.pause": False}
    )
    for trial_count in (4, 9, 15):
        extended = run_fake_search(
            tmp_path / "extended", {"budget.trials": trial_count, "asha.pause": False}
        )
    assert [(t.params, t.state, t.curve) for t in extended.trials] == [
        (t.params, t.state, t.curve) for t in uninterrupted.trials
    ]
    assert {trial.state for trial in extended.trials} == {"completed", "stopped"}


def test_sampler_omits_inactive_settings_and_applies_conditions(tmp_path):
    condition = {"space.model.dropout.when": {"model.encoder.cell": "gru"}}
    for trial in run_fake_search(
        tmp_path, {"budget.trials": 20, "sampler": "random"} | condition
    ).trials:
        assert ("model.chars.dim" in trial.params) == (trial.params["model.chars.encoder"] == "cnn")
        assert ("model.dropout" in trial.params) == (trial.params["model.encoder.cell"] == "gru")


def test_tpe_small_space_is_exhausted_without_duplicates(tmp_path):
    def start_all_then_run(controller):
        for task in list(iter(controller.get_next_task, None)):
            run_fake_task(controller, task)

    overrides = {"train.lr": 0.01, "model.dropout": 0.1, "model.hidden": 8, "budget.trials": 50}
    overrides["space.model.chars.dim"] = {"int": [8, 10]}
    trials = run_scripted_search(tmp_path, overrides, start_all_then_run).trials
    assert (
        len(trials) == len({to_canonical_json(trial.settings) for trial in trials}) == 2 * (1 + 3)
    )


def test_optuna_journal_records_best_values_and_pruned_trials(asha_run):
    study = load_study(asha_run)
    assert {trial.state for trial in asha_run.trials} == {"completed", "stopped"}
    for trial, optuna_trial in zip(asha_run.trials, study.trials, strict=True):
        completed = trial.state == "completed"
        assert optuna_trial.state.name == ("COMPLETE" if completed else "PRUNED")
        assert optuna_trial.value == (max(e.tuned_f1 for e in trial.curve) if completed else None)
        assert optuna_trial.intermediate_values == {
            e.rung: -e.nll for e in trial.curve if e.rung is not None
        }
        assert isinstance(optuna_trial.params["model.words.vectors"], str)


def test_search_evaluates_at_rungs_and_runs_the_start_point_first(asha_run):
    for trial in asha_run.trials:
        for e in trial.curve:
            assert e.rung is None or e.epochs == pytest.approx(asha_run.manifest.rungs[e.rung])
    assert asha_run.trials[0].params["model.subwords.encoder"] == "none"
    assert asha_run.trials[0].params["train.schedule.kind"] == "linear"


def test_optuna_journal_truncated_file_is_rebuilt_on_resume(tmp_path):
    first_trials = run_fake_search(tmp_path, {"budget.trials": 3}).trials
    (tmp_path / "optuna.log").write_text('{"op_code": 0, "wor')
    run = run_fake_search(tmp_path, {"budget.trials": 5})
    assert run.trials[:3] == first_trials and len(run.trials) == 5
    for trial, optuna_trial in zip(run.trials, load_study(run).trials, strict=True):
        assert (optuna_trial.params, optuna_trial.user_attrs["state"]) == (
            trial.params,
            trial.state,
        )
        assert optuna_trial.intermediate_values[0] == -trial.curve[0].nll


def make_failing_script(state, numbers):
    """Return a script that ends the trials in `numbers` with `state`."""

    def script(controller):
        try:
            while task := controller.get_next_task():
                runner, number = FakeTrialRunner(task), task.trial.number
                failure = TrialResult(state=state, error="injected error")
                while deliver_result(
                    controller, number, failure if number in numbers else runner.run_interval()
                ):
                    pass
        except NoEvaluatedTrialError as error:
            controller.abort(error)

    return script


@pytest.mark.parametrize("state", ["diverged", "failed"])
def test_search_failed_trial_is_recorded_as_pruned_and_others_continue(tmp_path, state):
    run = run_scripted_search(tmp_path, {"budget.trials": 5}, make_failing_script(state, {1}))
    assert (len(run.trials), run.trials[1].state, run.trials[1].error) == (
        5,
        state,
        "injected error",
    )
    optuna_trial = load_study(run).trials[1]
    assert (optuna_trial.state.name, optuna_trial.value, optuna_trial.intermediate_values) == (
        "PRUNED",
        None,
        {},
    )


def test_search_first_trials_failing_aborts_and_can_be_retried(tmp_path):
    with pytest.raises(NoEvaluatedTrialError, match=r"first 3 trials failed(.|\n)*injected error"):
        run_scripted_search(tmp_path, {"budget.trials": 9}, make_failing_script("failed", range(9)))
    assert len(Run(tmp_path).trials) == 3
    assert all(trial.curve for trial in run_fake_search(tmp_path, {"budget.trials": 9}).trials)
