"""A coarse search, in whole neurons, for planes that lie too far off for gradient descent to find them.

One plane in the right place hardly improves a frame while the others are wrong. So the search moves runs of
neighbouring planes together, and follows several guesses at once.
"""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from labctl.acquire.probes import Probes
from labctl.optics.fused.hops import hop_steps
from labctl.optics.step_light import light_along
from labctl_calibration.twin.model import Resolution, Twin

# In neurons, on each axis: the longest move that is tried at once, and the farthest that a plane may end up.
LONGEST_MOVE = 3
FARTHEST = 5
GUESSES = 6
MOST_ROUNDS = 4
# Frames are compared in bins of this many neurons a side, which forgives a part of a neuron.
BIN = 2

# The (rows, columns) move of every plane, counted from the input.
Guess = tuple[tuple[int, int], ...]


@torch.no_grad()
def search_shifts(twin: Twin, probes: Probes, planes: Sequence[int]) -> None:
    """Moves the `planes` of `twin`, counted from the input, to where the first probe's frame fits best."""
    likeness = _Likeness(twin, probes)
    runs = [planes[first:end] for first, end in itertools.combinations(range(len(planes) + 1), 2)]
    guesses: list[Guess] = [((0, 0),) * len(twin.shift)]
    for _ in range(MOST_ROUNDS):
        best_before = guesses[0]
        for run in sorted(runs, key=len, reverse=True):
            found = {better for guess in guesses for better in _peaks_around(guess, run, likeness)}
            guesses = sorted(sorted(found), key=likeness.known.__getitem__, reverse=True)[:GUESSES]
        if guesses[0] == best_before:
            break
    twin.shift.add_(twin.shift.new_tensor(guesses[0]))


def _peaks_around(guess: Guess, run: Sequence[int], likeness: "_Likeness") -> list[Guess]:
    """Tries every move of a run of planes, and returns the guesses that beat their neighbours."""
    steps = range(-LONGEST_MOVE, LONGEST_MOVE + 1)
    tried = []
    for move in itertools.product(steps, repeat=2):
        shifts = np.array(guess)
        shifts[list(run)] += move
        tried.append(tuple((row, column) for row, column in shifts.clip(-FARTHEST, FARTHEST).tolist()))
    scores = np.reshape(likeness(tried), (len(steps), len(steps)))
    is_peak = scores == ndimage.maximum_filter(scores, size=3)
    return list(itertools.compress(tried, is_peak.ravel()))


class _Likeness:
    """Scores guesses by the correlation of the twin's frame with the camera's, many of them at once."""

    def __init__(self, twin: Twin, probes: Probes) -> None:
        self.known: dict[Guess, float] = {}
        drives = torch.tensor(probes.drives[0], device=twin.device)
        amplitudes = torch.tensor(probes.amplitudes[0, :1], device=twin.device)
        beam, *layers = twin.screens(drives, Resolution())
        self._screens = [beam * twin.input_fields(amplitudes, samples=1)[0], *layers]
        self._hops = [
            light_along(twin.window, hop_steps(each), twin.device) for each in twin.system(1).kernels()
        ]
        top, left = (np.subtract(twin.window, twin.neurons) // 2).tolist()
        self._on_neurons = (slice(None), slice(top, -top), slice(left, -left))
        seen = functional.avg_pool2d(torch.tensor(probes.frames[0, :1], device=twin.device), BIN)
        self._is_known = ~seen[0].isnan()
        self._seen = self._standardised(seen)[0]

    def __call__(self, guesses: Sequence[Guess]) -> list[float]:
        new = [guess for guess in dict.fromkeys(guesses) if guess not in self.known]
        if new:
            fields: Tensor | float = 1
            for plane, (screen, hop) in enumerate(zip(self._screens, self._hops, strict=True)):
                moved = {move: screen.roll(move, (0, 1)) for move in {guess[plane] for guess in new}}
                fields = hop(fields * torch.stack([moved[guess[plane]] for guess in new]))
            assert isinstance(fields, Tensor)
            on_neurons = fields[self._on_neurons]
            frames = functional.avg_pool2d((on_neurons * on_neurons.conj()).real, BIN)
            scores = (self._standardised(frames) @ self._seen).nan_to_num()
            self.known.update(zip(new, scores.tolist(), strict=True))
        return [self.known[guess] for guess in guesses]

    def _standardised(self, frames: Tensor) -> Tensor:
        roots = frames[:, self._is_known].clamp_min(0).sqrt()
        return functional.normalize(roots - roots.mean(dim=1, keepdim=True))
