"""The status line and trial table, for the live display and the `status` command."""

import math
import re
from collections import Counter

from rich.table import Table
from rich.text import Text

from bidaf.formatting import SCORE_TITLES, build_table, format_bytes, format_duration, format_params
from bidaf.runs.reader import Run
from bidaf.runs.schema import Trial
from bidaf.search.estimation import estimate_remaining_seconds
from bidaf.search.state import SearchState
from bidaf.search.trial_logs import format_logs_hint

_MAX_BEST_ROWS, _MAX_UNFINISHED_ROWS, _MAX_LISTED_COUNT = 5, 16, 5
_COLUMN_GAP, _MIN_SETTINGS_WIDTH, _MIN_PADDED_WIDTH = 3, 60, 105  # In characters.


def format_status_line(run: Run, state: SearchState) -> str:
    """Return the trial counts, the best score, and the elapsed and remaining time."""
    counts = Counter(map(run.get_trial_status, run.trials))
    max_count = state.config.max_trials + state.added_count + len(state.queue)
    parts = [f"{len(run.trials)}/{max_count} trials"]
    if counts:
        parts[0] += f" ({', '.join(f'{count} {name}' for name, count in sorted(counts.items()))})"
    if state.queue:
        parts.append(f"{len(state.queue)} queued")
    for trial, best in run.rank_trials()[:1]:
        field = best.get_ranking_field(run.objective)
        score = f"{getattr(best, field):.{3 if field == 'nll' else 2}f}"
        parts.append(f"best {SCORE_TITLES[field]} {score} (trial {trial.number})")
    parts.append(f"{format_duration(state.elapsed_seconds)} spent")
    if run.is_active and (remaining_seconds := estimate_remaining_seconds(state)) is not None:
        parts.append(f"about {format_duration(remaining_seconds)} left")
    return f"{run.name}{' (synthetic data)' if run.synthetic else ''}: {', '.join(parts)}"


def _format_usage(trial: Trial, state: SearchState) -> list[str]:
    """Return the examples a second, the memory and the device."""
    usage = state.usage.get(trial.number, trial.usage)
    speed, memory = usage.examples_per_second, usage.memory_bytes
    # A CPU's full name would take a third of a terminal's width.
    device = re.sub(r".*, (\d+) thread\(s\)$", r"CPU:\1", usage.device).removeprefix("NVIDIA ")
    return [f"{speed:,.0f}" if speed else "", format_bytes(memory) if memory else "", device]


def _build_fitting_tables(titles: list[str], rows: list[list[str]], width: float) -> list[Table]:
    """Return one table, or a second one for the last column if that does not fit in `width`."""
    *sizes, settings_size = (max(map(len, column)) for column in zip(titles, *rows, strict=True))
    if sum(sizes) + _COLUMN_GAP * len(sizes) + min(settings_size, _MIN_SETTINGS_WIDTH) <= width:
        return [build_table(titles, rows)]
    narrow_titles = [title.replace(" ", "\n").replace("/", "\n/") for title in titles[:-1]]
    scores = build_table(narrow_titles, [row[:-1] for row in rows])
    scores.padding = 0 if width < _MIN_PADDED_WIDTH else scores.padding
    settings_rows = [[row[0], row[-1]] for row in rows if row[-1]]
    return [scores, build_table([titles[0], titles[-1]], settings_rows)][: 1 + bool(settings_rows)]


def build_trial_tables(run: Run, state: SearchState, width: float = math.inf) -> list[Table]:
    """Return the best trials, then other unfinished ones. Scores are those at `best epoch`."""
    best_trials = [trial for trial, _ in run.rank_trials()[:_MAX_BEST_ROWS]]
    unfinished = [trial for trial in run.trials if trial.state == "running"]
    unfinished.sort(key=lambda trial: run.get_trial_status(trial) == "paused")
    trials = {trial.number: trial for trial in best_trials + unfinished[:_MAX_UNFINISHED_ROWS]}
    fields = "tuned_em" if run.objective == "em" else "tuned_f1", "f1", "em", "nll"
    rows = []
    for trial in trials.values():
        best = trial.get_best_evaluation(run.objective)
        scores = (getattr(best, field, None) for field in ("epochs", *fields))
        values = state.get_trained_epochs(trial), *scores
        texts = ["" if value is None else f"{value:.2f}" for value in values]
        texts += [*_format_usage(trial, state), format_params(trial.params)]
        rows.append([str(trial.number), run.get_trial_status(trial), *texts])
    titles = [*(SCORE_TITLES[field] for field in fields), "examples/s", "memory", "device"]
    titles = ["trial", "state", "epochs", "best epoch", *titles, "settings"]
    table, *_ = tables = _build_fitting_tables(titles, rows, width)
    if omitted_count := len(run.trials) - len(trials):
        unfinished_count = sum(trial.number not in trials for trial in unfinished)
        detail = f", {unfinished_count} of them unfinished" if unfinished_count else ""
        table.caption = Text(
            f"{omitted_count} trial(s) are not shown{detail}. `leaderboard` has all."
        )
        table.caption_justify = "left"
    return tables


def _truncate_lines(lines: list[str], description: str) -> list[str]:
    if (omitted_count := len(lines) - _MAX_LISTED_COUNT) > 0:
        return [*lines[:_MAX_LISTED_COUNT], f"{omitted_count} more {description} are not shown."]
    return lines


def format_error_line(trial: Trial) -> str:
    """Return the state of a trial that has an error, and the last line of that."""
    return f"trial {trial.number} {trial.state}: {str(trial.error).strip().splitlines()[-1]}"


def list_status_details(run: Run, state: SearchState) -> list[str]:
    """Return lines on the revisions of the space, the queued configs and the failed trials."""
    revisions = [
        f"From trial {revision.trial_count} on, {change}"
        for revision in reversed(run.manifest.revisions)
        for change in revision.changes
    ]
    queued = [f"queued: {format_params(request.params) or 'the base'}" for request in state.queue]
    failed = [trial for trial in run.trials if trial.error]
    return [
        *_truncate_lines(revisions, "earlier change(s)"),
        *_truncate_lines(queued, "queued config(s)"),
        *_truncate_lines(list(map(format_error_line, failed)), "error(s)"),
        *(format_logs_hint(run, trial) for trial in failed[:1]),
    ]
