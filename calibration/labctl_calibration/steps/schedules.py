"""Which probes each fit takes, and the stages in which it frees the twin's parameters."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from labctl.acquire.beam_shape import camera_plane, is_focused, needs_texture
from labctl.acquire.probe_scenes import Texture
from labctl.devices.config import BenchConfig
from labctl_calibration.twin.fitting import FitStage
from labctl_calibration.twin.model import Resolution

# Each scene is shown under this many inputs.
INPUTS = 2
# This many scenes, the last, are kept from each fit to score it.
HELD_OUT = 2

SMOOTH = Resolution(square_pixels=False)
PIXELS = Resolution()
FINE = Resolution(samples=2)
# Near a focus the light has detail as fine as the neurons, so it needs this many more samples a neuron.
FOCUS_SAMPLES = 0.5

GEOMETRY = ("shift", "rotation_rad", "scale", "stretch", "distance_error", "wavefront", "stop")
PHASE_CURVES = ("responses.stroke_rad", "responses.bends")
CURVES = (*PHASE_CURVES, "responses.losses", "responses.input_leak", "responses.input_bends")
WITHOUT_PIXELS = (*GEOMETRY, *CURVES, "profile")
OF_PIXELS = ("crosstalk", "camera_blur", "responses.unmodulated")
EVERYTHING = (*WITHOUT_PIXELS, *OF_PIXELS, "asymmetry", "stroke_map")
# The distances are found early, and their gradient is the dearest.
ALL_BUT_DISTANCES = tuple(name for name in EVERYTHING if name != "distance_error")

FAINT = Texture(width=2.5, span=0.2)
BOLD = Texture(width=4, span=1)
MASK_LIKE = (
    Texture(width=1.5, span=0.7),
    Texture(width=0.7, span=0.5),
    Texture(width=3, span=1, turns=2),
    Texture(width=2, span=1),
)


@dataclass(frozen=True, kw_only=True)
class FitSchedule:
    """One fit: its stored `name`, the texture of each scene that it takes, and its stages in order.

    If it `finds_gain`, the sensor's gain is found anew before each stage, and taken out of the frames.
    """

    name: str
    textures: Sequence[Texture]
    stages: Sequence[FitStage]
    finds_gain: bool = False

    def suited_to(self, config: BenchConfig) -> "FitSchedule":
        """Returns the schedule as one bench needs it."""
        stages = []
        for stage in self.stages:
            if stage.resolution == SMOOTH:
                stage = replace(stage, resolution=coarsest_resolution(config))
                # Where even these probes have jumps, the curves would be bent to make up for the crosstalk.
                if stage.resolution.square_pixels and "wavefront" in stage.free:
                    stage = replace(stage, free=(*stage.free, *OF_PIXELS))
            elif needs_texture(config):
                stage = replace(stage, resolution=Resolution(stage.resolution.samples + FOCUS_SAMPLES))
            # At the focus, no move of the planes can stand in for a move of the camera.
            if "shift" in stage.free and is_focused(config, camera_plane(config)):
                stage = replace(stage, free=(*stage.free, "camera_shift"))
            stages.append(stage)
        # Through prints alone, what the twin has wrong is in the same place in every frame, as a gain is.
        has_panel = len(config.panel_planes) > 1
        return replace(self, stages=stages, finds_gain=self.finds_gain and has_panel)


def coarsest_resolution(config: BenchConfig) -> Resolution:
    """Returns the resolution for smooth probes. Prints and few levels leave jumps even in those."""
    if needs_texture(config):
        return Resolution(samples=1 + FOCUS_SAMPLES)
    has_few_levels = any(config.slms[region.slm].has_few_levels for region in config.regions()[1:])
    return PIXELS if config.has_print or has_few_levels else SMOOTH


REGISTRATION = FitSchedule(
    name="registration",
    textures=[FAINT] * 10,
    stages=[
        FitStage(
            steps=30,
            resolution=SMOOTH,
            free=("responses.stroke_rad", "responses.input_bends", "profile"),
            rate_factor=2,
            first_blur=3,
            free_camera=True,
        ),
        FitStage(
            steps=110,
            resolution=SMOOTH,
            free=WITHOUT_PIXELS,
            rate_factor=1.8,
            first_blur=2.5,
            free_camera=True,
        ),
    ],
)
RESPONSE = FitSchedule(
    name="response",
    textures=[*[Texture(width=3, span=0.4), Texture(width=4, span=0.7), BOLD] * 4, BOLD, BOLD],
    stages=[
        FitStage(steps=40, resolution=SMOOTH, free=CURVES, rate_factor=2, first_blur=2),
        FitStage(steps=60, resolution=SMOOTH, free=WITHOUT_PIXELS, rate_factor=1),
    ],
)
TWIN = FitSchedule(
    name="twin",
    textures=[*MASK_LIKE * 5, MASK_LIKE[0], MASK_LIKE[2]],
    stages=[
        FitStage(steps=110, resolution=PIXELS, free=EVERYTHING, rate_factor=1),
        FitStage(steps=44, resolution=Resolution(samples=1.5), free=ALL_BUT_DISTANCES, rate_factor=0.25),
    ],
    finds_gain=True,
)
# For a table that the twin follows poorly. It is fitted to these probes and to all the twin step's before.
MORE = FitSchedule(
    name="more probes",
    textures=TWIN.textures,
    stages=[
        FitStage(steps=200, resolution=PIXELS, free=(*EVERYTHING, "ripples"), rate_factor=0.7),
        FitStage(
            steps=100,
            resolution=Resolution(samples=1.5),
            free=(*ALL_BUT_DISTANCES, "ripples"),
            rate_factor=0.25,
        ),
    ],
    finds_gain=True,
)
REFRESH = FitSchedule(
    name="refresh",
    textures=[*[FAINT, MASK_LIKE[3]] * 3, MASK_LIKE[0], MASK_LIKE[3]],
    stages=[
        FitStage(steps=70, resolution=SMOOTH, free=("shift",), rate_factor=5, first_blur=3),
        FitStage(
            steps=70, resolution=PIXELS, free=(*GEOMETRY, "responses.stroke_rad", "profile"), rate_factor=0.3
        ),
    ],
)
INPUT_PHASE = FitSchedule(
    name="input phase",
    textures=[FAINT, FAINT, *[Texture(width=3, span=0.4), Texture(width=4, span=0.7), BOLD] * 2, BOLD, BOLD],
    stages=[
        FitStage(
            steps=100,
            resolution=SMOOTH,
            free=("input_stroke_rad", "input_phase_bends", "input_losses"),
            rate_factor=2,
            first_blur=2,
        ),
    ],
)
# Those whose stored probes can be fitted again, by name.
TWIN_SCHEDULES = {TWIN.name: TWIN, REFRESH.name: REFRESH}
