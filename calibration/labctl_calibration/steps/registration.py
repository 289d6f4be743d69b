"""Registration: where the camera and each plane lie."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labctl.acquire.imager import Imager
from labctl.acquire.probe_scenes import print_drives
from labctl.acquire.probes import Probes, take_probes
from labctl.acquire.spreading import last_panel, needs_spreading
from labctl.devices.bench_optics import bench_system
from labctl.devices.config import BenchConfig
from labctl.devices.layout import Layout
from labctl.devices.levels import typed_response
from labctl.errors import LabctlError
from labctl.store.calibration import Calibration
from labctl_calibration.steps import schedules
from labctl_calibration.steps.fitter import (
    TwinFitter,
    held_out_frames,
    scored_proposal,
    without_twin,
)
from labctl_calibration.steps.proposal import StepProposal
from labctl_calibration.steps.schedules import HELD_OUT, INPUTS
from labctl_calibration.steps.spots import has_spots, locate_planes
from labctl_calibration.twin.frames import FramePair, ProbeComparison
from labctl_calibration.twin.model import Twin


@dataclass(frozen=True, eq=False)
class _Registered:
    """One attempt at a registration, and its error on the probes that were kept from the fit."""

    twin: Twin
    probes: Probes
    spots: NDArray[Any]
    error: float


class RegistrationStep:
    """Registers the bench of `fitter`, from zone plates where they work, and else from its bench file."""

    def __init__(self, fitter: TwinFitter) -> None:
        self._fitter = fitter
        self._config = fitter.config

    def run(self, imager: Imager, old: Calibration) -> StepProposal:
        """Finds the camera and the planes, given the calibration so far.

        Raises:
            LabctlError: A plane cannot be found, or the fit fails.
        """
        assert old.camera
        old_layout = old.layout or Layout.typed(imager.status)
        try:
            before = self._faint_frames(imager, old.changed(layout=old_layout)).error()
        except LabctlError:
            # A typed layout may miss the light altogether. A true loss of light stops the next step.
            before = 1.0
        if has_spots(self._config):
            found = self._best_from_spots(imager, old)
        else:
            found = self._from_bench_file(imager, old)

        # A lens in the last layer only magnifies the output, and the detectors should grow with it.
        magnification = found.twin.take_out_last_lens()
        layout = _with_camera_turned(found.twin.layout(), magnification)
        layout = layout.with_layers_near(old_layout, self._config)
        new = without_twin(old).changed(layout=layout, model=found.twin.fitted())
        arrays = {**asdict(found.probes), "spots": found.spots}
        return scored_proposal(new, before, self._faint_frames(imager, new), arrays)

    def _best_from_spots(self, imager: Imager, old: Calibration) -> _Registered:
        """At the focus the spots depend on the last panel's phase sign, so each may have to be tried."""
        config = self._config
        if not needs_spreading(config):
            return self._from_spots(imager, old, phase_sign=None)
        if "response" in old.results:
            known_rad = old.responses[config.regions()[-1].slm].phase_rad[-1]
            return self._from_spots(imager, old, phase_sign=1 if known_rad > 0 else -1)
        typed_sign = last_panel(config).phase_sign
        if _sign_only_turns_picture(config):
            return self._from_spots(imager, old, typed_sign)
        found = []
        errors = []
        for sign in (typed_sign, -typed_sign):
            try:
                found.append(self._from_spots(imager, old, sign))
            except LabctlError as error:
                errors.append(error)
        if not found:
            raise errors[0]
        return min(found, key=lambda each: each.error)

    def _from_spots(self, imager: Imager, old: Calibration, phase_sign: int | None) -> _Registered:
        assert old.camera
        layout, spots = locate_planes(imager, old.camera, phase_sign or 1)
        probes = self._fitter.take(imager, old, layout, schedules.REGISTRATION)
        twin = self._first_twin(layout, old)
        if phase_sign and "response" not in old.results:
            # The lens has to be there from the start.
            row = twin.responses.slms.index(self._config.regions()[-1].slm)
            typed_rad = typed_response(last_panel(self._config))[-1]
            twin.responses.stroke_rad[row] = phase_sign * abs(float(typed_rad))
        return self._registered(twin, probes, old, spots)

    def _from_bench_file(self, imager: Imager, old: Calibration) -> _Registered:
        layout = Layout.typed(imager.status)
        probes = self._fitter.take(imager, old, layout, schedules.REGISTRATION)
        twin = self._first_twin(layout, old)
        self._fitter.search(twin, probes, old)
        return self._registered(twin, probes, old, spots=np.empty((0, 0, 2)))

    def _first_twin(self, layout: Layout, old: Calibration) -> Twin:
        twin = self._fitter.twin(layout)
        if old.model:
            # The panels' own properties outlast a move.
            kept = old.model.model_dump(include={"responses", "crosstalk", "asymmetry", "stroke_map"})
            twin = self._fitter.twin(layout, twin.fitted().changed(**kept))
        if "response" not in old.results:
            # From no effect at all, the faint probes pull each panel's phase the way that it truly runs.
            twin.responses.stroke_rad[: len(twin.responses.slms)] = 0
        return twin

    def _registered(self, twin: Twin, probes: Probes, old: Calibration, spots: NDArray[Any]) -> _Registered:
        held = dict.fromkeys(schedules.CURVES, ...) if "response" in old.results else {}
        self._fitter.fit(twin, probes, schedules.REGISTRATION, held)
        held_out = ProbeComparison(twin, probes[-HELD_OUT:], self._fitter.coarsest)
        errors = [held_out.scene(scene, free_camera=True).error() for scene in range(HELD_OUT)]
        return _Registered(twin, probes, spots, error=float(np.nan_to_num(np.mean(errors), nan=1)))

    def _faint_frames(self, imager: Imager, calibration: Calibration) -> FramePair:
        """Takes the frames that score a registration."""
        assert calibration.camera
        assert calibration.layout
        textures = [schedules.FAINT] * HELD_OUT
        prints = print_drives(self._config)
        probes = take_probes(
            imager, calibration.camera, calibration.layout, textures, INPUTS, seed=0, prints=prints
        )
        return held_out_frames(
            self._fitter.twin(calibration.layout, calibration.model), probes, self._fitter.coarsest
        )


def _sign_only_turns_picture(config: BenchConfig) -> bool:
    """At the focus, a real input and a layer with the opposite phase give the picture turned by 180°."""
    system = bench_system(config)
    is_imaged = abs(system.ray_matrix(0, 1)[0, 1]) < 1e-6
    is_symmetric = not any(last_panel(config).carrier_period_px) and not config.irises
    return len(config.layers) == 1 and is_imaged and is_symmetric


def _with_camera_turned(layout: Layout, magnification: float) -> Layout:
    """Returns the layout with the turn and the scale that all modulators share given to the camera."""
    turn_deg = float(np.mean([plane.rotation_deg for plane in layout.planes]))
    scale = float(np.mean([plane.scale for plane in layout.planes]))
    camera = layout.camera
    mirrored = camera.flip_rows != camera.flip_columns
    return Layout(
        planes=tuple(
            p.changed(rotation_deg=p.rotation_deg - turn_deg, scale=p.scale / scale) for p in layout.planes
        ),
        camera=camera.changed(
            rotation_deg=camera.rotation_deg + (-turn_deg if mirrored else turn_deg),
            pixels_per_neuron=camera.pixels_per_neuron * scale * magnification,
        ),
    )
