"""A coarse search for planes that lie too far off for gradient descent to find them."""

import itertools
from collections.abc import Sequence

import torch

from labctl.acquire.probes import Probes
from labctl_calibration.twin.frames import ProbeComparison
from labctl_calibration.twin.model import Resolution, Twin

# In neurons: the moves that are tried on each axis, and the blur under which frames are compared.
MOVES = (0, -1.5, 1.5, -3, 3)
BLUR = 1.5
MOST_ROUNDS = 4


@torch.no_grad()
def search_shifts(twin: Twin, probes: Probes, resolution: Resolution, planes: Sequence[int]) -> None:
    """Moves each of the `planes` of `twin`, counted from the input, to where the first probe fits best.

    A plane is also tried together with all those before it. Their light then keeps its shape, so a plane is
    not held back by a neighbour that is off in the same way.
    """
    comparison = ProbeComparison(twin, probes[:1], resolution)
    together = [list(planes[:count]) for count in range(len(planes), 1, -1)]
    alone = [[plane] for plane in planes]
    for _ in range(MOST_ROUNDS):
        before = twin.shift.clone()
        for group in together + alone:
            start = twin.shift[group]
            errors = {}
            for move in itertools.product(MOVES, repeat=2):
                twin.shift[group] = start + start.new_tensor(move)
                errors[move] = comparison.scene(0, BLUR).error()
            twin.shift[group] = start + start.new_tensor(min(errors, key=errors.__getitem__))
        if torch.equal(twin.shift, before):
            return
