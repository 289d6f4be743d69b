"""From a bench in any state to one that has proved itself, shows a mask, and has its exposure set."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from labctl.acquire.beam import PlainBeam
from labctl.acquire.drift import measure_drift
from labctl.acquire.faults import TableFault, darkness_fault, saturation_fault
from labctl.acquire.imager import Imager, Picture
from labctl.acquire.orientation import judge_orientation
from labctl.acquire.pictures import unexplained_share
from labctl.acquire.proof import TableProof, prove_table, require_still_shown, show_layers
from labctl.acquire.references import ReadImages, Reading, References
from labctl.acquire.settling import PatternTrace, wait_until_settled
from labctl.devices.control import Pattern, Timing
from labctl.learning.datasets import Split
from labctl.measuring.photometer import Photometer

# The exposure and the references come from the brightest validation image of each of this many classes.
PROBE_IMAGES = 5
# The brightest of them must stand this many standard deviations above the dark for dimmer images to be read.
MIN_REFERENCE_SIGNAL_TO_NOISE = 20


@dataclass(frozen=True, eq=False)
class ShownMask:
    """A mask that is up on a table that has proved itself.

    Attributes:
        beam: The plain beam that the table was proved with.
        layers: The patterns that are up, by their plane.
        picture: That beam behind the mask.
        drift: How much the calibration's reference frames have changed, if a calibration is in use.
        notes: What the user should know of the table, in sentences.
    """

    beam: PlainBeam
    layers: Mapping[int, Pattern]
    picture: Picture
    drift: float | None
    notes: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Baseline:
    """The exposure that a measurement asks for, and the references that vouch for its readings."""

    exposure_s: float
    references: References
    # What had to change in the timing for that exposure, in sentences for the user.
    notes: tuple[str, ...] = ()

    @property
    def power_w(self) -> float | None:
        """The meter's reading at the start, to which all readings are scaled."""
        return self.references.first[0].power_w

    def rate(self, reading: Reading) -> NDArray[np.float64]:
        """Returns a reading in counts a second, at the laser's power at the start."""
        power_share = (reading.power_w or 0) / self.power_w if self.power_w else 1
        if power_share <= 0:
            return np.zeros_like(reading.counts)
        return reading.counts / (reading.exposure_s * power_share)


def show_on_proved_table(
    photometer: Photometer,
    layers: Sequence[Pattern],
    label: str | None,
    inspect_proof: Callable[[TableProof], None] | None = None,
) -> ShownMask:
    """Proves the table, measures its drift, and then shows a mask's layers, once.

    Args:
        photometer: Its timing is lengthened if the table turns out to need that.
        layers: The pattern of each layer that an SLM shows, in the beam's order.
        label: What the bench is to call them.
        inspect_proof: May refuse the table, for a caller who has seen it before.

    Raises:
        TableFault: A device does not follow its patterns, or the registration is mirrored or turned.
    """
    imager = photometer.imager
    corrections = photometer.corrections
    calibration = corrections.calibration
    calibrate = imager.config.command("calibrate")
    proof = prove_table(imager)
    if inspect_proof:
        inspect_proof(proof)
    notes = list(proof.notes)
    unchecked = None
    # Whoever asks for no corrections on a registered table wants it as it is typed, right or wrong.
    if corrections.level != "none" or not calibration.layout:
        orientation = judge_orientation(corrections, proof.trials)
        if orientation.mistake:
            raise TableFault(f"{orientation.mistake} Or measure the registration: {calibrate}")
        if orientation.misalignment:
            notes.append(orientation.misalignment)
        unchecked = orientation.unchecked
    if notes:
        notes.append(f"To find what this table needs once and for all, run: {calibrate}")
    drift = None
    if corrections.level != "none" and calibration.reference:
        name = imager.acquisition_id and f"{imager.acquisition_id}/drift"
        drift = measure_drift(imager.bench, calibration, name, imager.timing)
    # A registration that was measured, and whose reference frames still hold, needs no other check.
    if unchecked and drift is None:
        notes.append(unchecked)
    by_plane = dict(zip(proof.beam.planes[1:], layers, strict=True))
    return ShownMask(proof.beam, by_plane, show_layers(proof.beam, by_plane, label), drift, tuple(notes))


def show_in_place_of(shown: ShownMask, layers: Sequence[Pattern], label: str | None) -> ShownMask:
    """Shows the layers of another pass, with one change of each, on a table that has proved itself.

    Raises:
        TableFault: A layer did not change the picture.
    """
    by_plane = dict(zip(shown.layers, layers, strict=True))
    return replace(shown, layers=by_plane, picture=show_layers(shown.beam, by_plane, label, shown.layers))


def probe_images(validation: Split) -> NDArray[np.uint8]:
    """Returns the few bright images, of different classes, that set the exposure and give the references."""
    return _brightest_of_each_class(validation)[:PROBE_IMAGES]


def take_baseline(
    photometer: Photometer, shown: ShownMask, validation: Split, exposure_s: float | None = None
) -> Baseline:
    """Returns `baseline_from` the `probe_images` of a validation split."""
    return baseline_from(photometer, shown, probe_images(validation), exposure_s)


def baseline_from(
    photometer: Photometer, shown: ShownMask, probes: NDArray[np.uint8], exposure_s: float | None = None
) -> Baseline:
    """Searches for an exposure on a few images, unless one is given, and takes two of them as references.

    Raises:
        TableFault: The detectors are saturated or dark, or the table has changed since the mask went up.
    """
    if exposure_s is None:
        exposure_s = photometer.find_exposure(probes, shown.beam.exposure_s).exposure_s
    read = reader(photometer, exposure_s)
    pair = _reference_pair(read(probes, None), exposure_s)
    notes = []
    # A long exposure averages away what is left of the last image, so a short one needs a proof of its own.
    if exposure_s < shown.beam.exposure_s / 2:
        notes = _wait_for_input(photometer.imager, read, probes[pair])
    baseline = Baseline(exposure_s, References.taken(probes[pair], read), tuple(notes))
    require_still_shown(shown.beam, shown.picture)
    if baseline.power_w is not None and baseline.power_w <= 0:
        raise TableFault(
            f"The camera sees light but the power meter reads {baseline.power_w:.2g} W. Put its head in a "
            "sample of the beam, or take [meter] out of the bench file."
        )
    return baseline


def reader(photometer: Photometer, exposure_s: float) -> ReadImages:
    """Returns the function by which the references read their images."""
    return partial(_read_all, photometer, exposure_s)


def _read_all(
    photometer: Photometer, exposure_s: float, images: NDArray[np.uint8], timing: Timing | None
) -> list[Reading]:
    return list(photometer.read(images, exposure_s, timing))


def _wait_for_input(imager: Imager, read: ReadImages, pair: NDArray[np.uint8]) -> list[str]:
    def counts(which: list[int], timing: Timing) -> list[Picture]:
        return [reading.counts[None].astype(np.float32) for reading in read(pair[which], timing)]

    patient = imager.patient.changed(discard_frames=imager.timing.discard_frames)
    one, one_again, other = counts([0, 0, 1], patient)
    trace = PatternTrace(one, one_again, other, other)

    def settles(timing: Timing) -> bool:
        return trace.has_settled(counts([1, 0], timing)[-1])

    return wait_until_settled(imager, imager.config.input.slm, settles)


def _reference_pair(readings: Sequence[Reading], exposure_s: float) -> list[int]:
    """Of the images that read well, the two whose readings differ most, or the only one twice."""
    unsaturated = [index for index, reading in enumerate(readings) if not reading.saturated]
    if not unsaturated:
        raise saturation_fault(exposure_s)
    best = max(readings[index].signal_to_noise for index in unsaturated)
    if best < MIN_REFERENCE_SIGNAL_TO_NOISE:
        raise darkness_fault(exposure_s)
    enough = max(MIN_REFERENCE_SIGNAL_TO_NOISE, best / 3)
    bright = [index for index in unsaturated if readings[index].signal_to_noise >= enough]

    def difference(pair: tuple[int, int]) -> float:
        return unexplained_share(readings[pair[0]].counts, readings[pair[1]].counts)

    return list(max(combinations(bright, 2), key=difference, default=(bright[0], bright[0])))


def _brightest_of_each_class(split: Split) -> NDArray[np.uint8]:
    energy = np.einsum("nij,nij->n", split.images, split.images, dtype=np.float32)
    order = np.argsort(-energy, kind="stable")
    _, firsts = np.unique(split.labels[order], return_index=True)
    return split.images[order[np.sort(firsts)]]
