"""How much of an SLM's last pattern is left in a frame.

A faint pattern is replaced by a flat one. The frame is linear in what is left of the pattern, so its
likeness to the pattern's own frame measures that directly.
"""

from labctl.acquire.beam import FINE_SIDE
from labctl.acquire.imager import Picture
from labctl.acquire.pictures import TINY, length, shrunk, unexplained


class PatternTrace:
    """What a faint pattern adds to the picture of a flat one.

    Each scene is given twice, or a frame's own noise would count as a likeness to itself.

    Attributes:
        uncertainty: The standard deviation that the camera's noise gives `share_left`.
    """

    def __init__(self, flat: Picture, flat_again: Picture, faint: Picture, faint_again: Picture) -> None:
        self._flat = shrunk(flat, FINE_SIDE)
        self._trace = unexplained(shrunk(faint_again, FINE_SIDE), shrunk(flat_again, FINE_SIDE))
        self._whole = max(self._likeness(faint), TINY)
        noise = unexplained(self._flat, shrunk(flat_again, FINE_SIDE))
        self.uncertainty = (length(noise * self._trace) + TINY) / self._whole

    def share_left(self, picture: Picture) -> float:
        """Returns 1 for a picture of the faint pattern, and 0 for one of a panel that has settled."""
        return self._likeness(picture) / self._whole

    def _likeness(self, picture: Picture) -> float:
        return float((unexplained(shrunk(picture, FINE_SIDE), self._flat) * self._trace).sum())
