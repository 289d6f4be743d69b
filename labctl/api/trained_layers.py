"""The layers before and after a training: those that it is given, and the form in which they are stored."""

import math
from itertools import cycle

import numpy as np
from numpy.typing import NDArray

from labctl.errors import LabctlError
from labctl.learning.recipes import Recipe
from labctl.optics.geometry import Geometry
from labctl.optics.levels import nearest_level_rad
from labctl.optics.printing import relief_rad
from labctl.optics.system import OpticalSystem, open_neurons
from labctl.store.mask import Mask
from labctl.store.masks import find_print


def given_layers(
    geometry: Geometry, recipe: Recipe, start: Mask | None = None
) -> dict[int, NDArray[np.float32]]:
    """Returns the phases that layers start from, by their index: another mask's, or a mounted print's.

    Raises:
        LabctlError: `start` has another size, a print is not in the workspace, or nothing is left to train.
    """
    layers = geometry.phase_shape[0]
    if max(recipe.frozen_layers, default=0) > layers:
        raise LabctlError(
            f"frozen_layers has layer {max(recipe.frozen_layers)}, but there are only {layers}."
        )
    given_rad = {}
    if start is not None:
        if start.phase_rad.shape != geometry.phase_shape:
            raise LabctlError(
                f"Mask {start.name} has phases of {start.phase_rad.shape}, and this network needs "
                f"{geometry.phase_shape}, so it cannot start from them."
            )
        given_rad = dict(enumerate(start.phase_rad))
    for layer, print_hash in geometry.mounted_prints.items():
        given_rad[layer] = find_print(print_hash, geometry.shape)
    frozen = recipe.kept_layers(geometry.mounted_prints)
    if len(frozen) == layers and not geometry.electronics_shapes:
        raise LabctlError(
            "Every layer is frozen or is a mounted print, so nothing is left to train. Add --set head=linear "
            'to train a head, or train new prints with --set prints, such as ["new", "new"].'
        )
    return given_rad


def finished_layers(
    phase_rad: NDArray[np.float32], geometry: Geometry, recipe: Recipe, seed: int
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Returns trained phases before the 2π step and after it. Outside its opening, a layer is flat."""
    from labctl.learning.two_pi import two_pi_step, wrap_where_smoother

    phase_rad = phase_rad.copy()
    for layer, plane in zip(phase_rad, cycle(OpticalSystem.of(geometry).layers), strict=False):
        layer[~open_neurons(plane.shape, plane.own_shape)] = 0
    if geometry.levels:
        # A panel of few levels has no second turn to use.
        in_one_turn = nearest_level_rad(relief_rad(phase_rad) - math.pi, geometry.levels)
        return in_one_turn, in_one_turn.copy()
    wrapped_rad = wrap_where_smoother(phase_rad, recipe.neighbours)
    smoothed_rad = two_pi_step(wrapped_rad, recipe.two_pi, recipe.neighbours, seed).copy()
    # A whole turn more of a print would absorb more.
    smoothed_rad[geometry.printed_layers] = phase_rad[geometry.printed_layers]
    return wrapped_rad, smoothed_rad
