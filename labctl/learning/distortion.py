"""Random changes of shape, which make a few training images stand for many."""

from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from labctl.learning.recipes import Recipe

# A warp moves this many points on each axis independently, and bends the image smoothly between them.
WARP_POINTS = 5


def distorted(images: Tensor, recipe: Recipe, rng: np.random.Generator, maps: int) -> Tensor:
    """Returns (count, height, width) images from 0 to 1 under the recipe's `distortion` and `warp`.

    `maps` is how many random maps are drawn: 1 for all the images, or one for each.
    """
    if not (recipe.distortion or recipe.warp):
        return images
    size = images.shape[1:]
    affine = images.new_tensor(np.eye(2, 3) + recipe.distortion * rng.standard_normal((maps, 2, 3)))
    grid = functional.affine_grid(affine, [maps, 1, *size], align_corners=False)
    if recipe.warp:
        moves = images.new_tensor(recipe.warp * rng.standard_normal((maps, 2, WARP_POINTS, WARP_POINTS)))
        down, across = (images.new_tensor(_spreading(side)) for side in size)
        grid = grid + (down @ moves @ across.T).movedim(1, -1)
    moved = functional.grid_sample(images.view(maps, -1, *size), grid, mode="bicubic", align_corners=False)
    return moved.view(images.shape).clamp_(0, 1)


@cache
def _spreading(side: int) -> NDArray[np.float64]:
    """Returns the (side, WARP_POINTS) weights of a smooth interpolation between the points."""
    return np.asarray(ndimage.zoom(np.eye(WARP_POINTS), (side / WARP_POINTS, 1), order=3, mode="nearest"))
