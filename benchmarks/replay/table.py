"""A CSV table of learning curves: setting columns, then `epochs`, `seconds` and `loss`."""

from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.replay.problem import (
    EVALUATION_EPOCHS,
    MAX_EPOCHS,
    CurveLookup,
    CurvePoint,
    Problem,
)
from bidaf.errors import UserError
from bidaf.runs.search_config import Distribution
from bidaf.settings import FlatConfig

CURVE_COLUMNS = ["epochs", "seconds", "loss"]


def read_table(path: Path) -> tuple[pd.DataFrame, list[str]]:
    """Return the rows with a `config` index, and the setting columns: all before the curve's."""
    try:
        # Only an empty cell is missing, since `None` or `null` may be a setting's value.
        rows = pd.read_csv(path, keep_default_na=False, na_values=[""], skipinitialspace=True)
    except ValueError as error:
        raise UserError(f"{path} is not a CSV table: {error}") from error
    if missing := [column for column in CURVE_COLUMNS if column not in rows]:
        raise UserError(f"{path} has no column {', '.join(missing)}.")
    if not (settings := list(rows.columns[: min(map(rows.columns.get_loc, CURVE_COLUMNS))])):
        raise UserError(f"{path} has no setting column before {', '.join(CURVE_COLUMNS)}.")
    try:
        rows[CURVE_COLUMNS] = rows[CURVE_COLUMNS].astype(float)
    except ValueError as error:
        raise UserError(f"{path}: {', '.join(CURVE_COLUMNS)} must be numbers: {error}") from error
    rows = rows[rows.epochs > 0]
    if rows.empty or not np.isfinite(rows.seconds).all():
        raise UserError(f"{path} needs rows with epochs above 0, each with finite seconds.")
    rows = rows.set_index(
        rows.groupby(settings, dropna=False, sort=False).ngroup().rename("config")
    )
    if rows.set_index("epochs", append=True).index.has_duplicates:
        raise UserError(f"{path} has several rows with the same settings and epochs.")
    return rows.sort_values(["config", "epochs"]), settings


def select_evaluations(rows: pd.DataFrame) -> list[pd.DataFrame]:
    """Return, for each of `EVALUATION_EPOCHS`, the nearest row of every config.

    The nth evaluation is no earlier than a config's nth row, so a table of four epochs uses all.
    A config's curve ends at its first loss that is not finite.
    """
    max_epochs, has_diverged = rows.epochs.max(), ~np.isfinite(rows.loss)
    rows = rows[has_diverged.groupby("config").cumsum() - has_diverged == 0].reset_index()
    positions, is_last = rows.groupby("config").cumcount(), ~rows.config.duplicated(keep="last")
    evaluations = []
    for index, epochs in enumerate(EVALUATION_EPOCHS):
        eligible = rows[(positions >= index) | is_last]
        distances = np.abs(np.log(eligible.epochs / max_epochs * MAX_EPOCHS / epochs))
        evaluations.append(rows.loc[distances.groupby(eligible.config).idxmin()])
    return evaluations


class TableProblem(Problem):
    """Maps a proposal to the nearest config that the search has not tried.

    A numeric setting is its rank among the column's distinct values, scaled to [0, 1].
    """

    def __init__(self, path: Path) -> None:
        rows, settings = read_table(path)
        evaluations = select_evaluations(rows)
        self._losses = np.stack([evaluation.loss for evaluation in evaluations], 1)
        seconds = np.stack([evaluation.seconds for evaluation in evaluations], 1)
        is_finite = np.isfinite(self._losses[:, -1])
        final_losses = self._losses[is_finite, -1]
        if not is_finite.any() or final_losses.min() == np.median(final_losses):
            raise UserError(f"{path}: regret needs a best final loss that is below the median.")
        self.best_loss, self.median_loss = np.quantile(final_losses, [0, 0.5])
        self.worst_loss = self._losses[np.isfinite(self._losses)].max()
        self._computes = seconds / seconds[is_finite, -1].mean()
        self.space, self._columns = {}, {}
        for key, column in evaluations[0][settings].items():
            if column.nunique(dropna=False) == 1:
                continue
            if pd.api.types.is_any_real_numeric_dtype(column) and column.nunique() > 1:
                positions = (column.rank(method="dense") - 1) / (column.nunique() - 1)
                self._columns[key] = positions.fillna(0.5).to_numpy()
                self.space[key] = Distribution(kind="float", values=[0.0, 1.0])
            else:
                self._columns[key], labels = pd.factorize(column, use_na_sentinel=False)
                self.space[key] = Distribution(kind="choice", values=[*map(str, labels)])

    def _compute_squared_distances(self, key: str, value: float | str) -> np.ndarray:
        if isinstance(value, str):
            return self._columns[key] != self.space[key].values.index(value)
        return (self._columns[key] - value) ** 2

    def create_lookup(self) -> CurveLookup:
        penalties = np.zeros(len(self._losses))  # Infinite for a config that has been tried.

        def look_up_curve(params: FlatConfig) -> list[CurvePoint] | None:
            distances = (self._compute_squared_distances(key, params[key]) for key in self.space)
            index = sum(distances, penalties).argmin()
            if penalties[index]:
                return None
            penalties[index] = np.inf
            computes, losses = self._computes[index].tolist(), self._losses[index].tolist()
            return list(map(CurvePoint, computes, losses))

        return look_up_curve
