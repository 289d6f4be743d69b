"""What a plan will cost. Its counts of steps are exact. Frames, time and disk space are rough."""

import math
import shutil
from collections import Counter
from dataclasses import dataclass

from labctl.campaign.entries import CampaignPoint
from labctl.campaign.plan import CampaignPlan, PlannedTraining
from labctl.devices.config import BenchConfig
from labctl.files import home
from labctl.optics.geometry import Geometry
from labctl.store.measurements import list_measurements

# The checks and the exposure search before the first image, and each batch's dark frames and repeats.
SETUP_FRAMES = 54
BATCH_FRAMES = 11
IMAGES_PER_REFERENCE_FRAME = 25
CALIBRATION_FRAMES = 400
ASSUMED_EXPOSURE_S = 0.03
LEAST_FRAME_S = 0.001
RECORD_BYTES = 8000
# These times are for one core and three layers of 200 x 200. They scale with the number of neurons.
DEFAULT_NEURONS = 3 * 200 * 200
SIMULATED_FRAME_S = 0.02
BASIS_IMAGE_S = 0.003
SCORING_S = 4
ADAPTATION_S = 100
CALIBRATION_S = 160


@dataclass(frozen=True)
class CampaignEstimate:
    """How many of each thing a campaign will do, and the frames, seconds and bytes that it will need."""

    trainings: int
    reused_masks: int
    calibrations: int
    adaptations: int
    measurements: int
    references: int
    # At most, since a point may stop early.
    frames: int
    training_seconds: float
    # For each bench. They work at once.
    bench_seconds: dict[str, float]
    simulated_benches: list[str]
    disk_bytes: int
    # Each is a reason for which a real run would be refused.
    warnings: list[str]

    @property
    def seconds(self) -> float:
        """The whole duration. A real bench measures while masks train, but a simulated one shares the PC."""
        simulated_s = sum(self.bench_seconds[name] for name in self.simulated_benches)
        return max(self.training_seconds + simulated_s, *self.bench_seconds.values())


class CostModel:
    """Estimates the cost of `plan`, from each bench's latest measurements where it has any."""

    def __init__(self, plan: CampaignPlan) -> None:
        self._plan = plan
        self._options = plan.file.options
        self._frame_s = {name: _frame_seconds(config) for name, config in plan.benches.items()}

    def point_seconds(self, point: CampaignPoint) -> float:
        """Returns the seconds for which `point` occupies its bench."""
        seconds = self._frames(self._images(point), point) * self._frame_s[point.bench]
        if point.adapt:
            size = math.prod(self._geometry(point).phase_shape) / DEFAULT_NEURONS
            seconds += ADAPTATION_S * self._options.effort * size
        return seconds

    @staticmethod
    def training_seconds(training: PlannedTraining) -> float:
        """Returns the seconds that `training` takes on one core."""
        recipe = training.recipe
        is_direct = recipe.method == "direct" or training.geometry.passes > 1
        fields = (recipe.batch_size or 64) if is_direct else sum(recipe.basis_size) / 2
        size = math.prod(training.geometry.phase_shape) / DEFAULT_NEURONS
        return (recipe.steps * fields * BASIS_IMAGE_S + SCORING_S) * size

    def estimate(self) -> CampaignEstimate:
        """Returns the cost of the whole plan."""
        plan = self._plan
        options = self._options
        references = 0
        frames = 0
        bench_seconds = {}
        for name, points in Counter(point.bench for point in plan.points).items():
            own_references = 2 + math.ceil(points / options.reference.every)
            own_frames = own_references * self._frames(
                options.reference.images, plan.reference_candidates[name][0]
            )
            fitting_s = 0.0
            if options.calibrate:
                own_frames += CALIBRATION_FRAMES
                fitting_s = CALIBRATION_S * _relative_size(plan.benches[name])
            references += own_references
            frames += own_frames
            bench_seconds[name] = own_frames * self._frame_s[name] + fitting_s
        for point in plan.points:
            frames += self._frames(self._images(point), point)
            bench_seconds[point.bench] += self.point_seconds(point)
        disk_bytes = self._mask_bytes() + self._measurement_bytes(references)
        return CampaignEstimate(
            trainings=len(plan.trainings),
            reused_masks=len(plan.reused_masks),
            calibrations=len(plan.benches) if options.calibrate else 0,
            adaptations=len({(point.bench, point.mask) for point in plan.points if point.adapt}),
            measurements=len(plan.points),
            references=references,
            frames=frames,
            training_seconds=sum(map(self.training_seconds, plan.trainings.values())),
            bench_seconds=bench_seconds,
            simulated_benches=[name for name, config in plan.benches.items() if config.simulated],
            disk_bytes=disk_bytes,
            warnings=plan.missing + _lack_of_space(disk_bytes),
        )

    def _images(self, point: CampaignPoint) -> int:
        available = self._plan.datasets_by_mask[point.mask].test_images
        return available if self._options.images == "all" else min(available, self._options.images)

    def _geometry(self, point: CampaignPoint) -> Geometry:
        return self._plan.geometries_by_mask[point.mask]

    def _frames(self, images: int, point: CampaignPoint) -> int:
        batches = math.ceil(images / self._options.batch_images)
        of_one_pass = SETUP_FRAMES + images + images // IMAGES_PER_REFERENCE_FRAME + BATCH_FRAMES * batches
        return self._geometry(point).passes * of_one_pass

    def _mask_bytes(self) -> int:
        plan = self._plan
        new_masks = [(name, each.geometry) for name, each in plan.trainings.items()]
        new_masks += [(each.mask, self._geometry(each)) for each in plan.points if each.adapt]
        datasets = {plan.datasets_by_mask[name] for name in plan.trainings}
        total = sum(data.held_out_bytes for data in datasets)
        for name, geometry in new_masks:
            # With the model's readings of the test images, and of about half as many for validation.
            data = plan.datasets_by_mask[name]
            total += 4 * math.prod(geometry.phase_shape) + 6 * data.test_images * len(geometry.detectors)
        return total

    def _measurement_bytes(self, references: int) -> int:
        def record_bytes(images: int, point: CampaignPoint) -> int:
            return RECORD_BYTES + 8 * images * (len(self._geometry(point).detectors) + 1)

        points = self._plan.points
        total = references * record_bytes(self._options.reference.images, points[0])
        return total + sum(record_bytes(self._images(point), point) for point in points)


def _relative_size(config: BenchConfig) -> float:
    return len(config.layers) * math.prod(config.neurons) / DEFAULT_NEURONS


def _frame_seconds(config: BenchConfig) -> float:
    # Readings that were imported from a file have no frames.
    past = [each for each in list_measurements(bench=config.name, last=10) if each.frames]
    if past:
        return sum(each.seconds for each in past) / sum(each.frames for each in past)
    if config.simulated:
        return max(LEAST_FRAME_S, SIMULATED_FRAME_S * _relative_size(config))
    settle_s = config.slms[config.input.slm].settle_ms / 1e3
    return settle_s + ASSUMED_EXPOSURE_S * (1 + config.camera.discard_frames)


def _lack_of_space(needed_bytes: int) -> list[str]:
    folder = home().absolute()
    while not folder.exists() and folder != folder.parent:
        folder = folder.parent
    free_bytes = shutil.disk_usage(folder).free
    if free_bytes >= needed_bytes:
        return []
    return [f"It needs about {needed_bytes / 1e6:,.0f} MB, but {folder} has {free_bytes / 1e6:,.0f} MB free."]
