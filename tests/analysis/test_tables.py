import csv

import pytest

from analysis.tables import RENDERERS, select_columns
from bidaf import UserError


def test_renderers_escape_user_text():
    rows = [{"name": "=cmd|<b>_x_ 50% \\", "f1": -1.5}]
    assert list(csv.reader(RENDERERS["csv"](rows).splitlines()))[1] == [
        "'=cmd|<b>_x_ 50% \\",
        "-1.5",
    ]
    assert r"| =cmd\|\<b\>\_x\_ 50% \\ | -1.50 |" in RENDERERS["markdown"](rows)
    assert r"\_x\_ 50\% \textbackslash{} & $-$1.50 \\" in RENDERERS["latex"](rows)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("-0.35 (-1.20, +0.50)", "$-$0.35 ($-$1.20, $+$0.50)"),
        ("-0.1 ± 0.2", r"$-$0.1 $\pm$ 0.2"),
        (-2.5e-5, r"$-$2.5$\times10^{-5}$"),
        ("char-1gru", "char-1gru"),
        ("2027-01-08", "2027-01-08"),
    ],
)
def test_render_latex_uses_minus_signs_in_numbers_only(value, expected):
    assert f"\n{expected} \\\\\n" in RENDERERS["latex"]([{"value": value}])


def test_select_columns_orders_renames_and_retains_precision():
    rows = [{"trial": 1, "f1": 64.4912, "rise": -1e-5, "model.cell": "gru"}]
    selection = "cell, f1=F1 (%),rise"
    latex = RENDERERS["latex"](select_columns(rows, selection, "latex"))
    assert latex.splitlines()[:5:2] == [
        r"\begin{tabular}{lrr}",
        r"cell & F1 (\%) & rise \\",
        r"gru & 64.49 & 0.000 \\",
    ]
    assert RENDERERS["csv"](select_columns(rows, "f1==SUM()", "csv")) == "'=SUM()\n64.4912\n"


@pytest.mark.parametrize(
    ("selection", "message"), [("f2", "mean f1"), ("", "no column"), ("f1,f1", "twice")]
)
def test_select_columns_with_invalid_selection_raises(selection, message):
    with pytest.raises(UserError, match=message):
        select_columns([{"f1": 1.0}], selection, "latex")
