"""The leaderboard."""

from analysis.run_collection import RunCollection, RunLocations
from analysis.tables import Rows, drop_columns

COST_TITLES = {
    "parameter_count": "Trainable parameters",
    "inference_mflops": "Inference MFLOPs per question",
}


def build_leaderboard_rows(runs: RunCollection) -> Rows:
    """Return a row for each trial, best first. Trials with no evaluation come last."""
    ranks = {(view.run.name, view.trial.number): rank for rank, view in enumerate(runs.trial_views)}
    rows = [{"run": run.name} | row for run in runs.runs for row in run.build_trial_rows()]
    return sorted(rows, key=lambda row: ranks.get((row["run"], row["trial"]), len(ranks)))


def hide_unrecorded_costs(rows: Rows) -> Rows:
    """Return `rows` without the cost columns that are empty, as in runs of earlier releases."""
    empty_columns = [name for name in COST_TITLES if all(row[name] is None for row in rows)]
    return drop_columns(rows, empty_columns)


def leaderboard(runs: RunLocations) -> Rows:
    """Rank the trials of one or more runs by the dev scores of their best checkpoints.

    Checkpoints that beat the no-answer baseline rank first, by the objective at the tuned
    threshold. The others follow, by NLL. With `objective: nll`, all rank by NLL.

    Args:
        runs: A run (path, URI or `Run`), or a list of runs that have the same dev data.

    Returns:
        A dict for each trial, best first. A trial with no evaluation comes last, with None for
        its scores. The columns are:

        - `run`, `trial`: the run's name and the trial's number.
        - `state`: running, paused, completed, stopped, diverged or failed.
        - `f1`, `em`, `avna`: F1, exact match and answer-versus-no-answer accuracy, in percent,
          at the untuned threshold.
        - `nll`: dev NLL.
        - `tuned_f1`: F1 with the threshold tuned out of fold. With `objective: em` the column is
          `tuned_em`.
        - `no_answer_f1`: the F1 of always predicting no answer.
        - `beats_no_answer`: whether the tuned F1 exceeds `no_answer_f1` with 95% confidence.
        - `best_epoch`: the epoch of the checkpoint that has these scores.
        - `epochs`, `seconds`: the epoch of the trial's last evaluation, and its elapsed time.
        - `parameter_count`, `inference_mflops`: the trainable parameters, and the millions of
          floating-point operations to answer one question. None in runs of earlier releases.
        - One column for each searched setting, named by its dotted key.
    """
    return build_leaderboard_rows(RunCollection(runs))
