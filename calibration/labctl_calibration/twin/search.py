"""A coarse search for planes that lie too far off for gradient descent to find them."""

import itertools

import torch

from labctl.acquire.probes import Probes
from labctl_calibration.twin.frames import ProbeComparison
from labctl_calibration.twin.model import Resolution, Twin

# In neurons: the moves that are tried on each axis, and the blur under which frames are compared.
MOVES = (-3, -1.5, 0, 1.5, 3)
BLUR = 1.5
ROUNDS = 2


@torch.no_grad()
def search_shifts(twin: Twin, probes: Probes, resolution: Resolution) -> None:
    """Moves each plane of `twin` to where the first scene of `probes` fits best, with and without the rest.

    A plane is also tried together with all those before it. Their light then keeps its shape, so a plane is
    not held back by a neighbour that is off in the same way.
    """
    comparison = ProbeComparison(twin, probes[:1], resolution)
    planes = len(twin.shift)
    groups = [slice(0, last) for last in range(planes, 1, -1)] + [slice(k, k + 1) for k in range(planes)]
    for _, group in itertools.product(range(ROUNDS), groups):
        start = twin.shift[group].clone()
        errors = {}
        for move in itertools.product(MOVES, repeat=2):
            twin.shift[group] = start + start.new_tensor(move)
            errors[move] = comparison.scene(0, BLUR).error()
        twin.shift[group] = start + start.new_tensor(min(errors, key=errors.__getitem__))
