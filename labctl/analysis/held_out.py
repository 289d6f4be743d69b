"""How well a least-squares fit predicts the gaps of masks that it was not fitted to."""

from collections.abc import Sequence

import numpy as np

from labctl.array_files import Floats


def misses_of_each_mask(predictors: Floats, gaps: Floats) -> Floats:
    """Returns by how much a fit to all the other masks misses each of `gaps`.

    Args:
        predictors: The (masks, predictors) values. With no columns, the fit is the mean gap.
        gaps: One for each mask.
    """
    design = _design(predictors)
    inverse = np.linalg.pinv(design)
    residuals = gaps - design @ (inverse @ gaps)
    leverages = (design * inverse.T).sum(axis=1)
    # Where all the other masks share one value there is no slope to be had, only their mean.
    alone = leverages > 1 - 1e-9
    residuals[alone] = gaps[alone] - gaps.mean()
    leverages[alone] = 1 / len(gaps)
    # A residual over one minus its point's leverage is what a fit without that point would miss it by.
    return np.asarray(residuals / (1 - leverages))


def misses_of_each_family(predictors: Floats, gaps: Floats, families: Sequence[str]) -> Floats:
    """Returns by how much a fit to the masks of all the other families misses each of `gaps`.

    `families` names each mask's family, and there must be at least two. The other arguments are those of
    `misses_of_each_mask`.
    """
    misses = np.empty(len(gaps))
    for family in set(families):
        left_out = np.array(families) == family
        fitted = predictors[~left_out]
        weights = np.linalg.pinv(_design(fitted)) @ gaps[~left_out]
        misses[left_out] = gaps[left_out] - _design(predictors[left_out], like=fitted) @ weights
    return misses


def _design(predictors: Floats, like: Floats | None = None) -> Floats:
    """Returns a column of ones, and the predictors scaled by the mean and spread of `like`, or their own."""
    if like is None:
        like = predictors
    # A predictor that is the same for all the fitted masks gets no weight.
    spread = np.where(np.ptp(like, axis=0) > 0, like.std(axis=0), np.inf)
    return np.column_stack([np.ones(len(predictors)), (predictors - like.mean(axis=0)) / spread])
