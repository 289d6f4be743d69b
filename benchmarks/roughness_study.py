"""The tables and the picture of docs/explanation/roughness-study.md, from its finished campaigns.

    python benchmarks/roughness_study.py [CAMPAIGN ...] [--picture FILE]

Run the three files config/campaigns/roughness-study*.toml first, in the same workspace.
"""

import argparse
from pathlib import Path

import numpy as np
from runs import row

from labctl.analysis.paired import paired_changes
from labctl.analysis.predictor_figure import predictor_rows
from labctl.analysis.ranking import rank, rankings_of
from labctl.analysis.results import groups_of, results_of
from labctl.campaign.journal import Journal
from labctl.campaign.predictors import PREDICTORS
from labctl.plots.predictors import predictor_figure
from labctl.plots.saving import figure_bytes

CAMPAIGNS = ("roughness-study", "roughness-study-lab", "roughness-study-printed")


def print_masks(group, ranking):
    """Prints how many masks there are, and how much they differ."""
    masks = group.rankable
    print(
        f"\n{group.title}: {len(masks)} masks of {ranking.families} families, {len(group.unsteady)} unsteady"
    )
    roughness = [mask.predictor("roughness") for mask in masks]
    print(f"Roughness: {min(roughness):,.0f} to {max(roughness):,.0f}")
    for key in ("model_accuracy", "gap"):
        values = [100 * mask.mean(key) for mask in masks]
        print(f"{key}: {min(values):.1f} to {max(values):.1f}")


def error_cells(fit):
    return f"{100 * fit.explained:.0f}", f"{100 * fit.held_out_error:.1f}", f"{100 * fit.family_error:.1f}"


def print_ranking(ranking):
    row("Score", "Rank correlation", "Interval", "Explained", "Each mask left out", "Each family left out")
    for score in sorted(ranking.scores, key=lambda score: score.held_out_error):
        low, high = score.interval
        correlation = (f"{score.correlation:.2f}", f"{low:.2f} to {high:.2f}")
        row(PREDICTORS[score.predictor], *correlation, *error_cells(score))
    row("All the scores together", "", "", *error_cells(ranking.blend))
    errors = (ranking.error_of_the_mean, ranking.family_error_of_the_mean)
    row("None: the mean gap", "", "", "", *(f"{100 * error:.1f}" for error in errors))
    print(ranking.verdict)


def print_masks_like_the_papers(masks):
    """Prints what roughness explains among masks with a random start and no reward for contrast."""
    chosen = []
    for mask in masks:
        settings = mask.facts["settings"]
        if settings["start"] == "random" and not settings["contrast_weight"]:
            chosen.append(mask)
    gaps = np.array([mask.mean("gap") for mask in chosen])
    roughness = np.array([mask.predictor("roughness") for mask in chosen])
    (score,) = rank("", gaps, {"roughness": roughness}).scores
    print(f"Among {len(chosen)} masks like the paper's, roughness explains {score.explained:.0%}.")


def print_misses(masks, key):
    """Prints how far a predicted gap is off as it stands, with no line fitted to it."""
    misses = np.array([100 * (mask.predictor(key) - mask.mean("gap")) for mask in masks])
    if not np.isnan(misses).any():
        sizes = np.abs(misses)
        print(f"{key}: bias {misses.mean():+.1f}, mean miss {sizes.mean():.1f}, worst {sizes.max():.1f}")


def main():
    """Prints each campaign's figures, and draws them all."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("campaigns", nargs="*", default=CAMPAIGNS)
    parser.add_argument("--picture", type=Path, default="docs/images/roughness-study.png")
    arguments = parser.parse_args()
    rows = []
    for campaign in arguments.campaigns:
        (group,) = groups_of(results_of(Journal.existing(campaign)))
        (ranking,) = rankings_of([group])
        print_masks(group, ranking)
        print_ranking(ranking)
        print_masks_like_the_papers(group.rankable)
        for key in ("typical_gap", "twin_gap"):
            print_misses(group.rankable, key)
        for change in paired_changes(group):
            print(change.sentence)
        rows += predictor_rows([group], [ranking])
    arguments.picture.write_bytes(figure_bytes(predictor_figure(rows), "png", dpi=130))


if __name__ == "__main__":
    main()
