"""Chooses the panels that set roughness beside the score that predicts the gap best."""

import numpy as np

from labctl.analysis.figures import ReportFigure
from labctl.analysis.ranking import Ranking
from labctl.analysis.results import ResultGroup
from labctl.campaign.predictors import PREDICTORS
from labctl.plots.predictors import PredictorRow, predictor_figure

MAX_ROWS = 6

# These are shares, and are drawn in hundredths of their unit. Any other predictor is drawn as it is.
UNITS_OF_SHARES = {
    "two_pi_jumps": "% of pairs",
    "scattered_light": "%",
    "efficiency": "%",
    "contrast": "%",
    "typical_gap": "points",
}


def best_score_figure(groups: list[ResultGroup], rankings: list[Ranking]) -> ReportFigure:
    """Returns the report's figure of gaps against roughness and the best score. Each group has a ranking."""
    heading = "The best score beside roughness"
    rows = predictor_rows(groups, rankings)
    if not rows:
        return ReportFigure("predictors", heading, "No score has yet been shown to predict the gap.")
    caption = "Each point is a mask, marked by its family. The line is a least-squares fit to all of them."
    if len(rows) > MAX_ROWS:
        caption += f" Only {MAX_ROWS} of {len(rows):,} groups are drawn."
    return ReportFigure("predictors", heading, caption, predictor_figure(rows[:MAX_ROWS]))


def predictor_rows(groups: list[ResultGroup], rankings: list[Ranking]) -> list[PredictorRow]:
    """Returns roughness and the best score, for each of `groups` whose ranking has a best score."""
    rows = []
    for group, ranking in zip(groups, rankings, strict=True):
        if ranking.best_score is None:
            continue
        masks = group.rankable
        panels = {}
        for score in sorted(ranking.scores, key=lambda score: score.predictor != "roughness"):
            key = score.predictor
            if key not in ("roughness", ranking.best_score):
                continue
            values = np.array([mask.predictor(key) for mask in masks])
            if key in UNITS_OF_SHARES:
                panels[f"{PREDICTORS[key]} ({UNITS_OF_SHARES[key]})"] = 100 * values
            else:
                panels[PREDICTORS[key]] = values
        gaps = np.array([mask.mean("gap") for mask in masks])
        rows.append(PredictorRow(group.title, [mask.family for mask in masks], gaps, panels))
    return rows
