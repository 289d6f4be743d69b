"""The 2π step: adding whole turns to pixels changes no prediction, and can make a mask smoother."""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray

from labctl.learning.adam import Adam
from labctl.learning.recipes import TwoPiMethod
from labctl.learning.roughness import (
    NEIGHBOUR_STEPS,
    Neighbours,
    border_neighbours,
    neighbour_pairs,
    roughness,
)
from labctl.optics.fused.compilation import CompiledFunction

PhaseArray = NDArray[np.float32]

LEAST_GAIN_FOR_ANOTHER_CUT = 0.02
CAPACITY_PER_RAD = 10_000
GUMBEL_STEPS = 1000
GUMBEL_LEARNING_RATE = 0.1

cut_grid = CompiledFunction(f"{__package__}.cut_loops", "cut_grid", [np.int32] * 5, 2)


def wrap_where_smoother(phase_rad: PhaseArray, neighbours: Neighbours = 8) -> PhaseArray:
    """Returns (layers, rows, columns) phases with each layer in [0, 2π), unless it is smoother unwrapped.

    This is the mask before the 2π step. `neighbours` is as in `roughness`.
    """
    layers = []
    for layer in phase_rad:
        wrapped = layer % np.float32(math.tau)
        is_smoother_unwrapped = roughness(layer, neighbours) < roughness(wrapped, neighbours)
        layers.append(layer if is_smoother_unwrapped else wrapped)
    return np.stack(layers)


def two_pi_step(
    phase_rad: PhaseArray, method: TwoPiMethod = "min-cut", neighbours: Neighbours = 8, seed: int = 0
) -> PhaseArray:
    """Adds whole turns of 2π to pixels to make a mask smoother, which changes no prediction of the model.

    Args:
        phase_rad: The (layers, rows, columns) phases, in radians. They are not changed.
        method: "min-cut" finds the best pixels to raise or lower, exactly, and repeats while that helps.
            "gumbel" is the paper's slower Gumbel-Softmax search. "none" returns the phases as they are.
        neighbours: 4 or 8, as in `roughness`.
        seed: The seed of the "gumbel" method's noise.

    Returns:
        Phases of the same shape, in which no layer is rougher than it was.
    """
    if method == "none":
        return phase_rad
    if method == "gumbel":
        return np.stack([_by_gumbel_softmax(layer, neighbours, seed) for layer in phase_rad])
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        layers = pool.map(partial(_by_repeated_cuts, neighbours=neighbours), phase_rad)
        return np.stack(list(layers))


def best_lift(layer: PhaseArray, neighbours: Neighbours = 8) -> NDArray[np.bool_]:
    """Returns which pixels of a (rows, columns) layer to raise by 2π for the least roughness, exactly.

    Raising one end of a pair costs a convex function of their difference, so the choice is a minimum cut.
    Each pair's cost is split into an edge and terms for its ends so that a pair less than π apart gets no
    end terms at all: flow then arises only at the jumps, and a smooth mask is solved at once.
    """
    phase = layer.astype(np.float64)
    lift_cost = border_neighbours(phase.shape, neighbours) * (np.abs(phase + math.tau) - np.abs(phase))
    # The cut needs a border around the pixels, with no edges and no surplus.
    width = phase.shape[1] + 2
    room = np.zeros((len(phase) + 2, width, neighbours), np.int32)
    edges = np.moveaxis(room[1:-1, 1:-1], -1, 0)
    offsets = []
    for pair, (one, other) in enumerate(neighbour_pairs(neighbours)):
        difference = phase[one] - phase[other]
        # Both pixels count the difference, hence the 2.
        only_one = 2 * (abs(difference + math.tau) - abs(difference))
        only_other = 2 * (abs(difference - math.tau) - abs(difference))
        moved = np.minimum(only_one, 0) - np.minimum(only_other, 0)
        lift_cost[one] += moved
        lift_cost[other] -= moved
        # An edge is cut if the pixel that it leads to is raised, and the one that it leaves is not.
        edges[2 * pair][one] = _capacity(only_other + moved)
        edges[2 * pair + 1][other] = _capacity(only_one - moved)
        down, across = NEIGHBOUR_STEPS[pair]
        offset = down * width + across
        offsets += [offset, -offset]
    surplus = np.pad(_capacity(lift_cost), 1)
    heights = np.empty_like(surplus)
    queue = np.empty_like(surplus)
    cut_grid(room, surplus, np.array(offsets, np.int32), heights, queue, surplus.size, neighbours)
    return heights[1:-1, 1:-1] < surplus.size


def _capacity(cost_rad: NDArray[np.floating]) -> NDArray[np.int32]:
    return np.rint(cost_rad * CAPACITY_PER_RAD).astype(np.int32, order="C")


def _by_repeated_cuts(layer: PhaseArray, neighbours: Neighbours) -> PhaseArray:
    """The first cut is the paper's choice of 0 or 2π. More follow, up and then down, while they help."""
    for sign in (1, -1):
        gain = 1.0
        while gain > LEAST_GAIN_FOR_ANOTHER_CUT:
            before = float(roughness(layer, neighbours))
            layer = _smoother_of(layer, sign * best_lift(sign * layer, neighbours), neighbours)
            gain = 1 - float(roughness(layer, neighbours)) / before if before else 0
    return layer


def _by_gumbel_softmax(layer: PhaseArray, neighbours: Neighbours, seed: int) -> PhaseArray:
    """The paper's relaxation. A two-way Gumbel-Softmax is a sigmoid with logistic noise."""
    phase = torch.tensor(layer)
    generator = torch.Generator().manual_seed(seed)
    logits = torch.zeros_like(phase, requires_grad=True)
    optimiser = Adam(logits)
    for temperature in np.geomspace(2, 0.2, GUMBEL_STEPS):
        noise = torch.rand(phase.shape, generator=generator).logit(1e-6)
        turns = torch.sigmoid((logits + noise) / temperature)
        torch.autograd.backward(roughness(phase + math.tau * turns, neighbours))
        optimiser.step(GUMBEL_LEARNING_RATE)
    return _smoother_of(layer, (logits > 0).numpy(), neighbours)


def _smoother_of(
    layer: PhaseArray, turns: NDArray[np.integer | np.bool_], neighbours: Neighbours
) -> PhaseArray:
    """Returns the layer with `turns` added if that is smoother, and otherwise as it is."""
    lifted = (layer + math.tau * turns).astype(np.float32)
    if roughness(lifted.astype(np.float64), neighbours) < roughness(layer.astype(np.float64), neighbours):
        return lifted
    return layer
