"""Plotly figures of a search, panels for optuna-dashboard, and comparisons of samplers."""

from optuna_swarm.report.comparison.bands import plot_comparison
from optuna_swarm.report.comparison.running import Comparison, compare
from optuna_swarm.report.comparison.runs import Run
from optuna_swarm.report.dashboard import DashboardPanels
from optuna_swarm.report.figures.effects import plot_effects
from optuna_swarm.report.figures.front import plot_front, plot_hypervolume
from optuna_swarm.report.figures.predictions import plot_confusion, plot_predictions
from optuna_swarm.report.figures.progress import plot_diversity, plot_iterations
from optuna_swarm.report.figures.rankings import plot_importances, plot_relevances
from optuna_swarm.report.figures.residuals import plot_residuals
from optuna_swarm.report.figures.result import plot_result
from optuna_swarm.report.figures.search import plot_search

__all__ = [
    "Comparison",
    "DashboardPanels",
    "Run",
    "compare",
    "plot_comparison",
    "plot_confusion",
    "plot_diversity",
    "plot_effects",
    "plot_front",
    "plot_hypervolume",
    "plot_importances",
    "plot_iterations",
    "plot_predictions",
    "plot_relevances",
    "plot_residuals",
    "plot_result",
    "plot_search",
]
