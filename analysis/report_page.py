"""The report: one self-contained HTML file."""

import itertools
import math
from collections import Counter

from analysis.comparison import Comparison, compare_groups
from analysis.ensembling.evaluation import select_ensemble
from analysis.error_analysis import ErrorAnalysis
from analysis.overfitting_diagnosis import diagnose_overfitting
from analysis.plots import charts
from analysis.plots.figure import CHART_OUTPUT_KIND, Figure, infer_chart_format, render_html
from analysis.plots.learning_curves import MAX_GROUPS, build_learning_curve_figure
from analysis.plots.pareto import plot_pareto_fronts
from analysis.ranking import build_leaderboard_rows, hide_unrecorded_costs
from analysis.run_collection import RunCollection, RunLocations, TrialView
from analysis.tables import RENDERERS, Rows, drop_columns, format_cells
from bidaf.errors import UserError
from bidaf.formatting import abbreviate_key, format_duration
from bidaf.search import trial_export
from bidaf.storage.locations import PathOrUri, join_location
from bidaf.storage.outputs import OutputFile, check_distinct, get_format_suffix, is_stream

_LEADING_COLUMNS = "run", "trial", "state", "tuned_f1", "tuned_em", "f1", "em", "nll"
# The numbers of settings that fit on a page 1,300 pixels wide.
_MAX_INLINE_SETTINGS, _SETTINGS_PER_TABLE = 2, 12


def format_trial_config(view: TrialView) -> str:
    """Return a YAML config with which `bidaf train` reproduces the trial."""
    return trial_export.format_trial_config(view.run, view.trial)


def _build_diagnosed_leaderboard(runs: RunCollection) -> Rows:
    """Return the leaderboard with the overfitting columns inserted after the scores."""
    diagnoses = {
        (view.run.name, view.trial.number): diagnose_overfitting(view) for view in runs.trial_views
    }
    rows = []
    for row in build_leaderboard_rows(runs):
        del row["no_answer_f1"]
        leading = {name: row.pop(name) for name in _LEADING_COLUMNS if name in row}
        rows.append(leading | diagnoses.get((leading["run"], leading["trial"]), {}) | row)
        if len(runs.runs) == 1:
            del rows[-1]["run"]
    return rows


def _list_searched_keys(runs: RunCollection) -> list[str]:
    return list(dict.fromkeys(key for run in runs.runs for t in run.trials for key in t.params))


def _split_leaderboard(rows: Rows, keys: list[str]) -> list[Rows]:
    """Return the leaderboard, and further tables for the settings `keys` if it is too wide."""
    if len(keys) <= _MAX_INLINE_SETTINGS:
        return [rows]
    leading = [name for name in ("run", "trial", "tuned_f1", "tuned_em") if name in rows[0]]
    batch_size = math.ceil(len(keys) / math.ceil(len(keys) / _SETTINGS_PER_TABLE))
    return [
        drop_columns(rows, keys),
        *(
            [{name: row.get(name) for name in (*leading, *batch)} for row in rows]
            for batch in itertools.batched(keys, batch_size)
        ),
    ]


def _compare_grid_axes(runs: RunCollection, color_key: str | None) -> list[Comparison]:
    """Return a comparison for each axis of a grid. An adaptive search has no controlled groups."""
    keys = dict.fromkeys(filter(None, [color_key, *runs.list_varied_keys()]))
    return [] if runs.is_adaptive else [compare_groups(runs, key) for key in keys]


def _find_default_color_key(runs: RunCollection) -> str | None:
    for key in ("preset", "variant"):
        if key in runs.list_varied_keys() and len(runs.group_by(key)) <= MAX_GROUPS:
            return key
    return None


def report(
    runs: RunLocations,
    out: PathOrUri = "report.html",
    *,
    by: str | None = None,
    charts_out: PathOrUri | None = None,
    format: str = "png",
    force: bool = False,
) -> dict[str, Figure]:
    """Write a self-contained HTML report, which needs no network.

    It has the best trial, the leaderboard, learning curves, the effect of each setting, the
    Pareto fronts of score against size and speed, and the default ensemble and its errors. For a
    grid it also has the table of `compare` for each axis.

    Args:
        runs: A run (path, URI or `Run`), or a list of runs that have the same dev data.
        out: The output file, ending in `.html`.
        by: A setting to color the learning curves by. The default is the preset or the variant,
            if the trials differ in one.
        charts_out: A directory in which to also save each chart as `NAME.FORMAT`, and the
            leaderboard as `leaderboard.csv`.
        format: The format of those charts: `"png"`, `"svg"`, `"pdf"` or `"html"`.
        force: Overwrite an existing file that is not this function's unmodified output.

    Returns:
        Each `Figure` by name: `progress`, `curves`, `importance`, `settings`, `pareto`, `growth`
        (F1 against ensemble size), `disagreement` and `errors`. `importance` requires 8 trials and
        two varied settings, `settings` one varied setting, `pareto` trials that record their size,
        and `disagreement` two checkpoints.
    """
    if get_format_suffix(out) not in (".html", ".htm") and not is_stream(out):
        raise UserError(f"{out}: the report's file name must end in .html.")
    suffix = infer_chart_format(f"chart.{format}")
    output = OutputFile(out, "report", force)
    collection = RunCollection(runs, pin_checkpoints=True).require_evaluated_trials()
    color_key = collection.resolve_key(by) if by else _find_default_color_key(collection)
    learning_curves = build_learning_curve_figure(collection, color_key)
    ensemble = select_ensemble(collection)
    errors = ErrorAnalysis(
        ensemble.predictions.spans, ensemble.threshold, collection.dev_split, collection.language
    )
    optional_figures = {
        "progress": charts.plot_optimization_history(collection),
        "curves": learning_curves,
        "importance": charts.plot_param_importances(collection),
        "settings": charts.plot_slice(collection),
        "pareto": plot_pareto_fronts(collection),
        "growth": charts.plot_ensemble_size(ensemble),
        "disagreement": charts.plot_disagreement_matrix(ensemble),
        "errors": charts.plot_error_breakdown(errors),
    }
    figures = {name: figure for name, figure in optional_figures.items() if figure}
    trials = [(run, trial) for run in collection.runs for trial in run.trials]
    best_trial = collection.trial_views[0]
    leaderboard_rows = _build_diagnosed_leaderboard(collection)
    searched_keys = _list_searched_keys(collection)
    leaderboard_tables = _split_leaderboard(hide_unrecorded_costs(leaderboard_rows), searched_keys)
    page = render_html(
        "report.html",
        figures,
        title=collection.title,
        runs=collection,
        status_counts=Counter(run.get_trial_status(trial) for run, trial in trials),
        worker_time=format_duration(sum(trial.seconds for _, trial in trials)),
        test_evaluation_count=sum(run.count_test_evaluations() for run in collection.runs),
        best_trial=best_trial,
        best_params={
            abbreviate_key(key): best_trial.format_value(key) for key in best_trial.trial.params
        },
        best_config=format_trial_config(best_trial),
        leaderboard_tables=list(map(format_cells, leaderboard_tables)),
        comparisons=[
            (comparison, format_cells(comparison.format_rows()))
            for comparison in _compare_grid_axes(collection, color_key)
        ],
        ensemble=ensemble,
        score_table=format_cells(ensemble.build_score_rows()),
        member_table=format_cells(drop_columns(ensemble.build_member_rows(), searched_keys)),
        errors=errors,
    )
    if charts_out:
        locations = {name: join_location(charts_out, f"{name}.{suffix}") for name in figures}
        check_distinct([out, *locations.values()])
        for location in locations.values():  # Validate every output before writing any.
            OutputFile(location, CHART_OUTPUT_KIND, force)
        table_output = OutputFile(
            join_location(charts_out, "leaderboard.csv"), "leaderboard", force
        )
        for name, figure in figures.items():
            figure.save(locations[name], force=force)
        table_output.write(RENDERERS["csv"](leaderboard_rows))
    output.write(page)
    return figures
