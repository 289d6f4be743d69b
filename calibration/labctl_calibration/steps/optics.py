"""Registration, response and twin: three fits of one model, each to probes that bring out its own part."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import count
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from labctl.acquire.imager import Imager
from labctl.acquire.probes import Probes, Texture, take_probes
from labctl.devices.config import BenchConfig
from labctl.devices.layout import Layout
from labctl.errors import LabctlError
from labctl.progress import Progress
from labctl.store.calibration import Calibration, OwnTable
from labctl_calibration.steps.outcome import Outcome
from labctl_calibration.steps.spots import locate_planes
from labctl_calibration.twin.fitting import (
    LEARNING_RATES,
    Stage,
    counts_per_intensity,
    fit,
    frame_error,
    predicted_frames,
)
from labctl_calibration.twin.model import Detail, Twin

SMOOTH, PIXELS, FINE = Detail(pixels=False), Detail(), Detail(samples=2)
GEOMETRY = ("shift", "rotation_rad", "scale", "distance_error", "wavefront", "stop")
CURVES = tuple(name for name in LEARNING_RATES if name.startswith("responses") and "unmodulated" not in name)
PHASE_CURVES = ("responses.stroke_rad", "responses.bends")
EVERYTHING = tuple(LEARNING_RATES)
QUALITY = "relative error of frames that it was not fitted to"
# With more than this left unexplained, something is wrong that no calibration mends.
MAX_ERROR = 0.3
# A lab's own table is compared with what this many steps make of it.
COMPARING_STEPS = 80


class PoorFitError(LabctlError):
    """A fit ended too far from its frames to be used."""


@dataclass(frozen=True)
class Plan:
    """The last `HELD_OUT` scenes are for scoring."""

    name: str
    textures: Sequence[Texture]
    inputs: int
    stages: Sequence[Stage]


HELD_OUT = 2
FAINT, BOLD = Texture(2.5, 0.2), Texture(4, 1)
MASK_LIKE = (Texture(1.5, 0.7), Texture(0.7, 0.5), Texture(3, 1, turns=2), Texture(2, 1))
REGISTRATION = Plan(
    "registration",
    [FAINT] * 10,
    2,
    [
        Stage(40, SMOOTH, ("responses.stroke_rad", "responses.input_bends", "profile"), 2, 3, True),
        Stage(220, SMOOTH, (*GEOMETRY, *CURVES, "profile"), 1.5, 2.5, True),
    ],
)
RESPONSE = Plan(
    "response",
    [*[Texture(3, 0.4), Texture(4, 0.7), BOLD] * 4, BOLD, BOLD],
    2,
    [Stage(60, SMOOTH, CURVES, 1.5, 2), Stage(160, SMOOTH, (*GEOMETRY, *CURVES, "profile"), 0.7)],
)
TWIN = Plan(
    "twin",
    [*MASK_LIKE * 5, MASK_LIKE[0], MASK_LIKE[2]],
    2,
    [Stage(200, PIXELS, EVERYTHING, 0.6), Stage(80, Detail(samples=1.5), EVERYTHING, 0.25)],
)
REFRESH = Plan(
    "refresh",
    [*[FAINT, MASK_LIKE[3]] * 3, MASK_LIKE[0], MASK_LIKE[3]],
    2,
    [
        Stage(70, SMOOTH, ("shift",), 4, 3),
        Stage(70, PIXELS, (*GEOMETRY, "responses.stroke_rad", "profile"), 0.25),
    ],
)
PLANS = {plan.name: plan for plan in (TWIN, REFRESH)}


class OpticalSteps:
    """`effort` scales the steps of each fit."""

    def __init__(self, config: BenchConfig, effort: float, progress: Progress) -> None:
        self._config, self._effort, self._progress = config, effort, progress

    def registration(self, imager: Imager, old: Calibration) -> Outcome:
        assert old.camera
        old_layout = old.layout or Layout.typed(imager.status)
        try:
            earlier = take_probes(
                imager, old.camera, old_layout, [FAINT] * HELD_OUT, REGISTRATION.inputs, seed=0
            )
            before = frame_error(
                *predicted_frames(Twin(self._config, old_layout, old.model), earlier, SMOOTH)
            )
        except LabctlError:
            # A typed layout may miss the light altogether. A true loss of light stops the next step.
            before = 1.0
        layout, spots = locate_planes(imager, old.camera)
        probes = self._take(imager, old, layout, REGISTRATION)
        twin = Twin(self._config, layout)
        if old.model:
            # The panels' own properties outlast a move.
            kept = old.model.model_dump(include={"responses", "crosstalk"})
            twin = Twin(self._config, layout, twin.fitted().changed(**kept))
        if "response" not in old.results:
            # From no effect at all, the faint probes pull each panel's phase the way that it truly runs.
            twin.responses.stroke_rad.detach().zero_()
        curves: dict[str, Any] = dict.fromkeys(CURVES, ...) if "response" in old.results else {}
        self._fit(twin, probes, REGISTRATION, curves)

        # A lens in the last layer only magnifies the output, and the detectors should grow with it.
        magnification = twin.take_out_last_lens()
        layout = _with_camera_turned(twin.layout(), magnification).with_layers_near(old_layout, self._config)
        new = _without_twin(old).changed(layout=layout, model=twin.fitted())
        scored = take_probes(imager, old.camera, layout, [FAINT] * HELD_OUT, REGISTRATION.inputs, seed=0)
        frames = predicted_frames(Twin(self._config, layout, new.model), scored, SMOOTH)
        return _outcome(new, before, frames, {**asdict(probes), "spots": spots})

    def response(self, imager: Imager, old: Calibration, tables: Mapping[str, NDArray[Any]]) -> Outcome:
        """`tables` has a lab's own phases for some SLMs. Those, and any given earlier, are kept."""
        assert old.layout
        assert old.model
        probes = self._take(imager, old, old.layout, RESPONSE)
        twin = Twin(self._config, old.layout, old.model)
        if "response" not in old.results:
            # Until now a mask would have been shown through the typed response.
            untouched = old.model.changed(responses=Twin(self._config, old.layout).fitted().responses)
            before = self._error(Twin(self._config, old.layout, untouched), probes, SMOOTH)
        else:
            before = self._error(twin, probes, SMOOTH)
        for slm, phase_rad in tables.items():
            twin.responses.take_table(slm, torch.tensor(phase_rad, dtype=torch.float32))
        own_tables = self._fit_around_tables(twin, probes, RESPONSE, {*old.own_tables, *tables})
        new = _with_twin(_without_twin(old), twin).changed(own_tables=own_tables)
        return _outcome(new, before, predicted_frames(twin, probes[-HELD_OUT:], SMOOTH), asdict(probes))

    def twin(self, imager: Imager, old: Calibration) -> Outcome:
        """Fits every parameter to probes that are as rough as masks."""
        assert old.layout
        return self._fit_twin(self._take(imager, old, old.layout, TWIN), old, old, TWIN, follows=())

    def refresh(self, imager: Imager, old: Calibration) -> Outcome:
        """Follows the planes to where they have moved, and leaves the panels' own properties as they are."""
        assert old.layout
        return self.refit(self._take(imager, old, old.layout, REFRESH), old, old, REFRESH)

    def refit(self, probes: Probes, old: Calibration, taken_under: Calibration, plan: Plan) -> Outcome:
        """Carries the twin of `old` on, with probes that were shown under the layout of `taken_under`."""
        return self._fit_twin(probes, old, taken_under, plan, follows=(*old.follows, old.id))

    def _fit_twin(
        self, probes: Probes, old: Calibration, taken_under: Calibration, plan: Plan, follows: Sequence[str]
    ) -> Outcome:
        assert old.layout
        assert taken_under.layout
        twin = Twin(self._config, old.layout.at_offsets_of(taken_under.layout, self._config), old.model)
        before = self._error(twin, probes, FINE)
        own_tables = self._fit_around_tables(twin, probes, plan, old.own_tables)
        new = _with_twin(old, twin, counts_per_intensity(twin, probes, FINE))
        # Reference frames hold only while the regions stay put, and a refit takes no new ones.
        layout = twin.layout().centred(self._config)
        layout = layout if taken_under is old else layout.at_offsets_of(old.layout, self._config)
        new = new.changed(layout=layout, own_tables=own_tables, follows=follows)
        return _outcome(new, before, predicted_frames(twin, probes[-HELD_OUT:], FINE), asdict(probes))

    def _take(self, imager: Imager, old: Calibration, layout: Layout, plan: Plan) -> Probes:
        assert old.camera

        def advance(done: int) -> None:
            self._progress(f"Probing: {plan.name}", done, len(plan.textures))

        seed = int.from_bytes(plan.name.encode()[:4])
        return take_probes(imager, old.camera, layout, plan.textures, plan.inputs, seed, advance)

    def _fit(self, twin: Twin, probes: Probes, plan: Plan, held: Mapping[str, Any] | None = None) -> None:
        stages = [replace(stage, steps=max(2, round(stage.steps * self._effort))) for stage in plan.stages]
        done, total = count(1), sum(stage.steps for stage in stages)
        for stage in stages:
            fit(
                twin,
                probes[:-HELD_OUT],
                stage,
                lambda: self._progress(f"Fitting: {plan.name}", next(done), total),
                held,
            )

    def _fit_around_tables(
        self, twin: Twin, probes: Probes, plan: Plan, slms: Collection[str]
    ) -> dict[str, OwnTable]:
        """Fits all but the phase curves of `slms`, and returns what the frames say of those curves."""
        rows = {slm: twin.responses.slms.index(slm) for slm in sorted(slms)}
        held_rows = list(rows.values())
        self._fit(twin, probes, plan, dict.fromkeys(PHASE_CURVES, held_rows))
        if not rows:
            return {}
        free = Twin(self._config, twin.layout(), twin.fitted())
        # The other parameters have made up for some of the table's error, so they must be free to let go.
        last = plan.stages[-1]
        names = tuple(dict.fromkeys([*last.free, *PHASE_CURVES]))
        stage = Stage(steps=COMPARING_STEPS, detail=last.detail, free=names, pace=0.5)
        fit(free, probes, stage, advance=lambda: None)
        given_rad = twin.responses.tables()[0]
        fitted_rad = free.responses.tables()[0]
        compared = {}
        for slm, row in rows.items():
            compared[slm] = OwnTable(
                disagreement_rad=float((given_rad[row] - fitted_rad[row]).std()),
                stroke_rad=abs(float(given_rad[row, -1])),
                fitted_stroke_rad=abs(float(fitted_rad[row, -1])),
            )
        return compared

    def _error(self, twin: Twin, probes: Probes, detail: Detail) -> float:
        return frame_error(*predicted_frames(twin, probes[-HELD_OUT:], detail))


def _without_twin(calibration: Calibration) -> Calibration:
    results = {step: result for step, result in calibration.results.items() if step != "twin"}
    return calibration.changed(results=results, follows=())


def _with_twin(calibration: Calibration, twin: Twin, counts: float | None = None) -> Calibration:
    responses, input_response = twin.responses.curves()
    model = twin.fitted().changed(counts=counts)
    return calibration.changed(
        layout=twin.layout(), model=model, responses=responses, input_response=input_response
    )


def _with_camera_turned(layout: Layout, magnification: float) -> Layout:
    """What all modulators share is the camera's."""
    turn_deg = float(np.mean([plane.rotation_deg for plane in layout.planes]))
    scale, camera = float(np.mean([plane.scale for plane in layout.planes])), layout.camera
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


def _outcome(
    calibration: Calibration, before: float, frames: tuple[torch.Tensor, torch.Tensor], arrays: dict[str, Any]
) -> Outcome:
    after = frame_error(*frames)
    if not after < MAX_ERROR:
        raise PoorFitError(f"The best fit still misses the frames by {after:.0%}, so it is not used.")
    shown = {"predicted": frames[0][0].numpy(), "seen": frames[1][0].numpy()}
    return Outcome(calibration, QUALITY, before if np.isfinite(before) else 1.0, after, arrays | shown)
