"""The 2π step: adding whole turns to pixels changes no prediction, and can make a mask smoother."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order, maximum_flow

from labctl.learning.recipes import TwoPiMethod
from labctl.learning.roughness import Neighbours, border_neighbours, neighbour_pairs, roughness

Phase = NDArray[np.float32]

LEAST_GAIN_FOR_ANOTHER_CUT = 0.02
CAPACITY_PER_RAD = 10_000
GUMBEL_STEPS = 1000


def wrap_where_smoother(phase_rad: Phase, neighbours: Neighbours = 8) -> Phase:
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
    phase_rad: Phase, method: TwoPiMethod = "min-cut", neighbours: Neighbours = 8, seed: int = 0
) -> Phase:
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
    return np.stack([_by_repeated_cuts(layer, neighbours) for layer in phase_rad])


def best_lift(layer: Phase, neighbours: Neighbours = 8) -> NDArray[np.bool_]:
    """Returns which pixels of a (rows, columns) layer to raise by 2π for the least roughness, exactly.

    Raising one end of a pair costs a convex function of their difference, so the choice is a minimum cut.
    Each pair's cost is split into an edge and terms for its ends so that a pair less than π apart gets no
    end terms at all: flow then arises only at the jumps, and a smooth mask is solved at once.
    """
    phase = layer.astype(np.float64)
    node = np.arange(phase.size).reshape(phase.shape)
    lift_cost = border_neighbours(phase.shape, neighbours) * (np.abs(phase + math.tau) - np.abs(phase))
    tails = []
    heads = []
    costs = []
    for one, other in neighbour_pairs(neighbours):
        difference = phase[one] - phase[other]
        # Both pixels count the difference, hence the 2.
        only_one = 2 * (abs(difference + math.tau) - abs(difference))
        only_other = 2 * (abs(difference - math.tau) - abs(difference))
        moved = np.minimum(only_one, 0) - np.minimum(only_other, 0)
        lift_cost[one] += moved
        lift_cost[other] -= moved
        tails += [node[one], node[other]]
        heads += [node[other], node[one]]
        costs += [only_one - moved, only_other + moved]
    # Pixels on the source's side are raised.
    source = phase.size
    sink = phase.size + 1
    tails += [np.full_like(node, source), node]
    heads += [node, np.full_like(node, sink)]
    costs += [-lift_cost, lift_cost]
    tail = np.concatenate(tails, axis=None)
    head = np.concatenate(heads, axis=None)
    cost = np.concatenate(costs, axis=None)
    capacity = np.rint(cost * CAPACITY_PER_RAD).astype(np.int32)
    used = capacity > 0
    ends = (tail[used].astype(np.int32), head[used].astype(np.int32))
    graph = csr_array((capacity[used], ends), shape=(sink + 1, sink + 1))
    residual = (graph - maximum_flow(graph, source, sink).flow) > 0
    return np.isin(node, breadth_first_order(residual, source, return_predecessors=False))


def _by_repeated_cuts(layer: Phase, neighbours: Neighbours) -> Phase:
    """The first cut is the paper's choice of 0 or 2π. More follow, up and then down, while they help."""
    for sign in (1, -1):
        gain = 1.0
        while gain > LEAST_GAIN_FOR_ANOTHER_CUT:
            before = float(roughness(layer, neighbours))
            layer = _smoother_of(layer, sign * best_lift(sign * layer, neighbours), neighbours)
            gain = 1 - float(roughness(layer, neighbours)) / before if before else 0
    return layer


def _by_gumbel_softmax(layer: Phase, neighbours: Neighbours, seed: int) -> Phase:
    """The paper's relaxation. A two-way Gumbel-Softmax is a sigmoid with logistic noise."""
    phase = torch.tensor(layer)
    generator = torch.Generator().manual_seed(seed)
    logits = torch.zeros_like(phase, requires_grad=True)
    optimiser = torch.optim.Adam([logits], lr=0.1)
    for temperature in np.geomspace(2, 0.2, GUMBEL_STEPS):
        noise = torch.rand(phase.shape, generator=generator).logit(1e-6)
        optimiser.zero_grad()
        turns = torch.sigmoid((logits + noise) / temperature)
        torch.autograd.backward(roughness(phase + math.tau * turns, neighbours))
        optimiser.step()
    return _smoother_of(layer, (logits > 0).numpy(), neighbours)


def _smoother_of(layer: Phase, turns: NDArray[np.integer | np.bool_], neighbours: Neighbours) -> Phase:
    """Returns the layer with `turns` added if that is smoother, and otherwise as it is."""
    lifted = (layer + math.tau * turns).astype(np.float32)
    if roughness(lifted.astype(np.float64), neighbours) < roughness(layer.astype(np.float64), neighbours):
        return lifted
    return layer
