"""Whether a table's devices still work as they did at the start of a long run."""

from labctl.acquire.beam import PlainBeam
from labctl.acquire.faults import TableFault
from labctl.acquire.patterns import plane_name, plane_slm
from labctl.acquire.probe_scenes import print_hashes
from labctl.acquire.proof import TableProof
from labctl.acquire.references import MAX_FADING
from labctl.devices.plane_config import Region

# Noise and a creeping table change the beam's area, and a pattern's effect, by a few percent at most.
MIN_AREA_SHARE = 0.93
MAX_STRENGTH_CHANGE = 0.1

# Where a calibration has put the input on its panel, and the prints in the beam. Either changes the beam.
_Setting = tuple[Region, tuple[str, ...]]


class TableWatch:
    """Remembers the first proof of a table, and compares later ones with it.

    It compares only what a move leaves alone. A table that has moved can be followed, or measured as it now
    is. One that is partly covered, or whose panel has lost some of its effect, has to be mended.
    """

    def __init__(self) -> None:
        self._beams: dict[_Setting, tuple[float, float]] = {}
        self._strengths: dict[tuple[_Setting, int], float] = {}

    def require_same_beam(self, beam: PlainBeam) -> None:
        """Raises TableFault if the beam is far dimmer, or lights less of the camera, than at first."""
        counts_per_s, area_px = self._beams.setdefault(_setting(beam), (beam.counts_per_s, beam.area_px))
        if beam.counts_per_s * MAX_FADING < counts_per_s:
            raise TableFault("Too little light reaches the camera now. Check the laser and the beam path.")
        if beam.area_px < MIN_AREA_SHARE * area_px:
            raise TableFault(
                f"The beam lights {1 - beam.area_px / area_px:.0%} less of the camera than it did, so "
                "something partly covers the beam, a panel or the camera."
            )

    def require_same_table(self, proof: TableProof) -> None:
        """Raises TableFault if the beam has changed, or how strongly a plane acts on it."""
        config = proof.beam.config
        self.require_same_beam(proof.beam)
        for plane, trial in proof.trials.items():
            first = self._strengths.setdefault((_setting(proof.beam), plane), trial.strength)
            if abs(trial.strength - first) > MAX_STRENGTH_CHANGE * first + proof.beam.noise_share / 4:
                raise TableFault(
                    f"A test pattern on the {plane_name(config, plane)} changes the picture by "
                    f"{trial.strength:.0%}, where it did by {first:.0%} at first. Check that "
                    f"{plane_slm(config, plane)} shows all of its picture, with the same grey levels."
                )


def _setting(beam: PlainBeam) -> _Setting:
    return beam.config.input, print_hashes(beam.config)
