"""How much of an SLM's last pattern is left in a frame.

A faint pattern is replaced by a flat one. The frame is linear in what is left of the pattern, so its
likeness to the pattern's own frame measures that directly.
"""

from collections.abc import Callable

from labctl.acquire.beam import FINE_SIDE
from labctl.acquire.faults import TableFault
from labctl.acquire.imager import MAX_SETTLE_MS, Imager, Picture
from labctl.acquire.pictures import TINY, length, shrunk, unexplained
from labctl.devices.control import Timing

# A panel's settling time is how long it takes until this share of its last pattern is left.
SETTLED_SHARE = 0.02
MAX_SHARE_LEFT = 2 * SETTLED_SHARE
SIGMAS = 4
SHORTEST_LONGER_WAIT_MS = 20
# The first wait that passes may only just do so.
WAIT_MARGIN = 1.5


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

    def has_settled(self, picture: Picture) -> bool:
        """Returns whether little enough of the pattern is left in a picture, or no more than the noise."""
        return abs(self.share_left(picture)) <= MAX_SHARE_LEFT + SIGMAS * self.uncertainty

    def _likeness(self, picture: Picture) -> float:
        return float((unexplained(shrunk(picture, FINE_SIDE), self._flat) * self._trace).sum())


def wait_until_settled(imager: Imager, slm: str, settles: Callable[[Timing], bool]) -> list[str]:
    """Lengthens an SLM's wait in `imager.timing` until a trial under that timing `settles`.

    Returns:
        A sentence for the user if the wait had to change, or else none.

    Raises:
        TableFault: Even the most patient wait leaves a trace of the pattern before.
    """
    believed_ms = imager.timing.settle_ms[slm]
    longest_ms = imager.patient.settle_ms[slm]

    def timing_with(wait_ms: float) -> Timing:
        return imager.timing.changed(settle_ms=imager.timing.settle_ms | {slm: wait_ms})

    wait_ms = believed_ms
    while not settles(timing_with(wait_ms)):
        if wait_ms >= longest_ms:
            raise TableFault(
                f"{slm} has not settled after {wait_ms:g} ms. If it is that slow, raise settle_ms under "
                f"[slms.{slm}]. Otherwise it lags, so switch off any buffering of its output."
            )
        wait_ms = min(max(2 * wait_ms, SHORTEST_LONGER_WAIT_MS), longest_ms)
    if wait_ms == believed_ms:
        return []
    wait_ms = min(WAIT_MARGIN * wait_ms, MAX_SETTLE_MS)
    imager.timing = timing_with(wait_ms)
    return [f"{slm} had not settled after {believed_ms:g} ms, so it was given {wait_ms:g} ms."]
