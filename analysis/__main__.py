"""The commands of `python -m analysis`."""

from analysis.run_collection import RunCollection
from analysis.tables import (
    DATA_FORMATS,
    drop_columns,
    resolve_table_format,
    select_columns,
    write_table,
)
from bidaf.cli.console import print_next_command, print_result
from bidaf.cli.program import run_cli
from bidaf.errors import UserError
from bidaf.log import get_logger
from bidaf.storage.outputs import OutputFile, is_stream

logger = get_logger(__name__)

_MAX_PRINTED_ROWS = 20


def leaderboard(
    *runs: str,
    top: int | None = None,
    columns: str | None = None,
    json: bool = False,
    format: str | None = None,
    out: str | None = None,
    force: bool = False,
) -> None:
    """List the trials, best first.

    Args:
        runs: Run directories, as paths or URIs.
        top: The number of trials to list. The default is all.
        columns: Comma-separated columns to keep, in order. NAME=TITLE renames one.
        json: The same as --format json.
        format: text, csv, json, markdown or latex.
        out: The output file. Its suffix selects the format.
        force: Overwrite an existing file that is not this command's unmodified output.
    """
    from analysis.ranking import build_leaderboard_rows, hide_unrecorded_costs

    if top is not None and top < 1:
        raise UserError(f"--top must be at least 1; got {top}.")
    format = resolve_table_format("json" if json else format, out)
    collection = RunCollection(runs)
    rows = build_leaderboard_rows(collection)
    if columns is not None:
        rows = select_columns(rows, columns, format)
    elif format not in DATA_FORMATS:
        rows = hide_unrecorded_costs(rows)
        if format == "text":
            rows = drop_columns(
                rows, ["no_answer_f1", *(["run"] if len(collection.runs) == 1 else [])]
            )
    logger.info(
        f"{collection.title}: dev scores of each trial's best checkpoint. f1 and em are untuned."
    )
    write_table(rows[:top], format, OutputFile(out, "leaderboard", force) if out else None)
    (print_result if format == "text" else logger.info)(collection.describe_baseline())
    print_next_command("analysis", "curves", *runs)


def curves(
    *runs: str,
    by: str | None = None,
    since: float = 0.0,
    panels: str = "train_nll,nll,f1",
    title: str | None = None,
    size: str | None = None,
    out: str = "curves.png",
    force: bool = False,
) -> None:
    """Plot training NLL, dev NLL and dev F1 against epochs, and list which trials overfit.

    Args:
        runs: Run directories, as paths or URIs.
        by: A setting to color by. model.subwords groups trials into with and without subwords.
        since: The first epoch to plot. Omitting the steep start makes a late NLL increase visible.
        panels: Comma-separated columns of the curves, such as nll, f1, tuned_f1, em, avna or lr.
        title: Replaces the title and the subtitle. An empty one removes both.
        size: WIDTHxHEIGHT of the whole figure in inches, such as 6.5x2.4.
        out: The chart file, ending in .png, .svg, .pdf or .html.
        force: Overwrite an existing file that is not this command's unmodified output.
    """
    from analysis.overfitting_diagnosis import build_overfitting_rows
    from analysis.plots.learning_curves import build_learning_curve_figure

    collection = RunCollection(runs).require_evaluated_trials()
    key = by and collection.resolve_key(by)
    figure = build_learning_curve_figure(collection, key, since, panels)
    figure.restyle(title=title, size=size).save(out, force=force)
    if title is not None:
        logger.info(f"For the caption: {figure.spec['title']['subtitle']}")
    write_table(build_overfitting_rows(collection, key)[:_MAX_PRINTED_ROWS])
    if len(collection.trial_views) > _MAX_PRINTED_ROWS:
        logger.info(
            f"Listed the best {_MAX_PRINTED_ROWS} of {len(collection.trial_views)} trials. "
            "The report lists all."
        )
    logger.info(f"Wrote the learning curves of {collection.title} to {out}")
    print_next_command("analysis", "report", *runs)


def compare(
    *runs: str,
    by: str,
    against: str | None = None,
    epochs: float | None = None,
    test: bool = False,
    columns: str | None = None,
    format: str | None = None,
    out: str | None = None,
    force: bool = False,
) -> None:
    """Compare the values of one setting, over seeds, with 95% confidence intervals.

    Args:
        runs: Run directories, as paths or URIs.
        by: The setting to group by, or preset, variant or run.
        against: The control group's value. The default is baseline, none, without, or the first.
        epochs: The epoch to compare at. The default is the last of the shortest finished trial.
        test: Score the test split. The run records each test-set evaluation.
        columns: Comma-separated columns to keep, in order. NAME=TITLE renames one.
        format: text, csv, json, markdown or latex.
        out: The output file. Its suffix selects the format.
        force: Overwrite an existing file that is not this command's unmodified output.
    """
    from analysis.comparison import COLUMN_TITLES
    from analysis.comparison import compare as compare_runs

    format = resolve_table_format(format, out)
    output = OutputFile(out, "comparison", force) if out else None
    # With columns, dev comes first, so that an invalid name does not cost a test-set evaluation.
    for is_test in [False, True] if test and columns is not None else [test]:
        comparison = compare_runs(runs, by, against=against, epochs=epochs, test=is_test)
        rows = comparison.rows if format in DATA_FORMATS else comparison.format_rows()
        if columns is not None:
            rows = select_columns(rows, columns, format, COLUMN_TITLES | {by: comparison.key})
    write_table(rows, format, output)
    for note in comparison.notes:
        (print_result if format == "text" else logger.info)(note)
    print_next_command("analysis", "curves", *runs, "--by", by)


def ensemble(
    *runs: str,
    out: str,
    method: str | None = None,
    size: int | None = None,
    members: str = "",
    combine: str = "log_probability",
    test: bool = False,
    force: bool = False,
) -> None:
    """Select an ensemble and its no-answer threshold, score it out of fold, and export it.

    Args:
        runs: Run directories, as paths or URIs.
        out: The output directory for the model.
        method: ranked (the best number of top trials; the default), top (--size of them) or greedy.
        size: The maximum number of members. The default is 8.
        members: Comma-separated trials, presets, variants, or E1 to E6.
        combine: Whether to average the members' log_probability or probability.
        test: Score the test split too. The run records each test-set evaluation.
        force: Overwrite a different model in the output directory.
    """
    from analysis.ensembling.export import ensemble as build_ensemble

    result = build_ensemble(
        runs,
        out,
        method=method,
        size=size,
        members=members,
        combine=combine,
        test=test,
        force=force,
    )
    print_result(
        f"{result.runs.title}: {len(result.members)} member(s), "
        f"dev NLL {result.predictions.nll:.3f}"
    )
    write_table(result.build_member_rows())
    print_result("")
    write_table(result.build_score_rows())
    print_result(f"{result.verdict} {result.describe_baseline()}")
    logger.info(f"Exported to {out}")
    print_next_command("bidaf", "ask", out, "--context", "TEXT", "--question", "TEXT")


def report(
    *runs: str,
    out: str = "report.html",
    by: str | None = None,
    charts: str | None = None,
    format: str = "png",
    force: bool = False,
) -> None:
    """Write a self-contained HTML report, which needs no network.

    Args:
        runs: Run directories, as paths or URIs.
        out: The HTML file.
        by: A setting to color the learning curves by.
        charts: A directory in which to also save each chart, and the leaderboard as CSV.
        format: The format of those charts - png, svg, pdf or html.
        force: Overwrite an existing file that is not this command's unmodified output.
    """
    from analysis.report_page import report as write_report

    write_report(runs, out, by=by, charts_out=charts, format=format, force=force)
    (logger.info if is_stream(out) else print_result)(f"Wrote {out}. Open it in a browser.")
    print_next_command("analysis", "ensemble", *runs, "--out", "models/ensemble")


def main() -> None:
    """Run the command that `sys.argv` names."""
    commands = leaderboard, curves, compare, ensemble, report
    run_cli("bidaf-analysis", {command.__name__: command for command in commands})


if __name__ == "__main__":
    main()
