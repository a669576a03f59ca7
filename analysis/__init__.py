"""Leaderboards, ensembles, overfitting curves, comparisons and reports, from runs alone."""

from typing import TYPE_CHECKING

from bidaf.lazy import make_lazy_getattr

if TYPE_CHECKING:
    from analysis.comparison import compare
    from analysis.ensembling.export import ensemble
    from analysis.overfitting_diagnosis import overfitting
    from analysis.param_importance import importance
    from analysis.plots.learning_curves import curves
    from analysis.ranking import leaderboard
    from analysis.report_page import report

__all__ = ["compare", "curves", "ensemble", "importance", "leaderboard", "overfitting", "report"]
__getattr__ = make_lazy_getattr(
    {
        "compare": "analysis.comparison",
        "curves": "analysis.plots.learning_curves",
        "ensemble": "analysis.ensembling.export",
        "importance": "analysis.param_importance",
        "leaderboard": "analysis.ranking",
        "overfitting": "analysis.overfitting_diagnosis",
        "report": "analysis.report_page",
    }
)
