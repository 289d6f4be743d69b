"""What a plan will cost. Counts of steps are exact; frames, time and disk are rough."""

import math
from collections import Counter
from dataclasses import dataclass

from labctl.campaign.journal import Point
from labctl.campaign.plan import Plan, Training
from labctl.devices.config import BenchConfig
from labctl.store.measurements import list_measurements

# The exposure search; and each batch's dark frames and check of the light.
SETUP_FRAMES, BATCH_FRAMES = 65, 10
ASSUMED_EXPOSURE_S = 0.03
# On one core, for three layers of 200 x 200. They scale with the number of neurons.
DEFAULT_NEURONS = 3 * 200 * 200
SIMULATED_FRAME_S, BASIS_IMAGE_S, SCORING_S = 0.02, 0.003, 4
ADAPTATION_S, CALIBRATION_S, CALIBRATION_FRAMES = 100, 160, 400
LEAST_FRAME_S = 0.001
RECORD_BYTES = 8000


@dataclass(frozen=True)
class Estimate:
    trainings: int
    reused_masks: int
    calibrations: int
    adaptations: int
    measurements: int
    references: int
    # At most: a point may stop early.
    frames: int
    training_seconds: float
    # For each bench. They work at once.
    bench_seconds: dict[str, float]
    simulated_benches: list[str]
    disk_bytes: int
    warnings: list[str]

    @property
    def seconds(self) -> float:
        """A bench measures one mask while the next is trained, but only a real one does so for free."""
        simulated_s = sum(self.bench_seconds[name] for name in self.simulated_benches)
        return max(self.training_seconds + simulated_s, *self.bench_seconds.values())


class Costs:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._options = plan, plan.file.options
        self._frame_s = {name: _frame_seconds(config) for name, config in plan.benches.items()}

    def of_point(self, point: Point) -> float:
        adapting_s = ADAPTATION_S * self._options.effort * _size(self._plan.benches[point.bench])
        return self._frames(self._images(point)) * self._frame_s[point.bench] + point.adapt * adapting_s

    @staticmethod
    def of_training(training: Training) -> float:
        recipe, geometry = training.recipe, training.geometry
        fields = (recipe.batch_size or 64) if recipe.method == "direct" else sum(recipe.basis_size) / 2
        size = geometry.layers * math.prod(geometry.shape) / DEFAULT_NEURONS
        return (recipe.steps * fields * BASIS_IMAGE_S + SCORING_S) * size

    def total(self) -> Estimate:
        plan, options = self._plan, self._options
        counts = Counter(point.bench for point in plan.points)
        references = {name: 2 + math.ceil(count / options.reference.every) for name, count in counts.items()}
        calibrations = int(options.calibrate)
        other_frames = {
            name: count * self._frames(options.reference.images) + calibrations * CALIBRATION_FRAMES
            for name, count in references.items()
        }
        bench_seconds = {
            name: frames * self._frame_s[name] + calibrations * CALIBRATION_S * _size(plan.benches[name])
            for name, frames in other_frames.items()
        }
        for point in plan.points:
            bench_seconds[point.bench] += self.of_point(point)
        return Estimate(
            trainings=len(plan.trainings),
            reused_masks=len(plan.reused),
            calibrations=calibrations * len(plan.benches),
            adaptations=len({(point.bench, point.mask) for point in plan.points if point.adapt}),
            measurements=len(plan.points),
            references=sum(references.values()),
            frames=sum(other_frames.values()) + sum(self._frames(self._images(each)) for each in plan.points),
            training_seconds=sum(map(self.of_training, plan.trainings.values())),
            bench_seconds=bench_seconds,
            simulated_benches=[name for name, config in plan.benches.items() if config.simulated],
            disk_bytes=self._disk_bytes(sum(references.values())),
            warnings=plan.missing,
        )

    def _images(self, point: Point) -> int:
        available = self._plan.data[point.mask].test_images
        return available if self._options.images == "all" else min(available, self._options.images)

    def _frames(self, images: int) -> int:
        return SETUP_FRAMES + images + BATCH_FRAMES * math.ceil(images / self._options.batch_images)

    def _disk_bytes(self, references: int) -> int:
        plan = self._plan
        new_masks = [(name, each.geometry) for name, each in plan.trainings.items()]
        new_masks += [(each.mask, plan.benches[each.bench].geometry()) for each in plan.points if each.adapt]
        total = sum(data.held_out_bytes for data in {plan.data[name] for name in plan.trainings})
        for name, geometry in new_masks:
            # With the model's readings of the test images, and of about half as many for validation.
            data = plan.data[name]
            total += 4 * geometry.layers * math.prod(geometry.shape) + 6 * data.test_images * data.classes
        readings = [(self._images(point), plan.data[point.mask].classes) for point in plan.points]
        readings += [(self._options.reference.images, readings[0][1])] * references
        return total + sum(RECORD_BYTES + 8 * images * (classes + 1) for images, classes in readings)


def _size(config: BenchConfig) -> float:
    return len(config.layers) * math.prod(config.neurons) / DEFAULT_NEURONS


def _frame_seconds(config: BenchConfig) -> float:
    """As in the bench's latest measurements, if it has any."""
    if past := list_measurements(bench=config.name, last=10):
        return sum(each.seconds for each in past) / max(1, sum(each.frames for each in past))
    if config.simulated:
        return max(LEAST_FRAME_S, SIMULATED_FRAME_S * _size(config))
    return config.slms[config.input.slm].settle_ms / 1e3 + ASSUMED_EXPOSURE_S * (
        1 + config.camera.discard_frames
    )
