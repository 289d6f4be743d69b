"""Calibrating a bench, and choosing which calibration it uses."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from labctl.acquire.corrections import no_twin_error
from labctl.acquire.light import require_laser_on
from labctl.acquire.patterns import plain_beam
from labctl.api.benches import BenchLike, config_of, opened
from labctl.devices.adopted import table_key
from labctl.devices.config import BenchConfig
from labctl.diagnostics.advice import table_advice
from labctl.displayed import Displayed
from labctl.errors import LabctlError, did_you_mean
from labctl.progress import Progress, no_progress
from labctl.settings import first_difference
from labctl.store.calibration import CURVE_POINTS, STEPS, Calibration, Step
from labctl.store.calibrations import StepResult, load_arrays, load_calibration, load_result

MAX_EFFORT = 100


@dataclass(frozen=True)
class Calibrated(Displayed):
    """What one call of `calibrate` did."""

    bench: str
    simulated: bool
    # The bench's calibration now.
    calibration: Calibration
    results: list[StepResult]
    # Exposures that were used, and those thrown away to flush the camera.
    frames: int
    flushed_frames: int
    seconds: float
    config: BenchConfig = field(repr=False)
    # What is wrong with the table and what to do about it, a few sentences for each fault, the worst first.
    advice: tuple[str, ...] = ()


def calibrate(
    bench: BenchLike = None,
    steps: Sequence[str] = (),
    *,
    refresh: bool = False,
    refit: bool = False,
    response_tables: Mapping[str, str | Path] | None = None,
    units: str | None = None,
    column: str | None = None,
    effort: float = 1,
    device: str = "auto",
    acquisition_id: str = "",
    progress: Progress = no_progress,
) -> Calibrated:
    """Measures a bench step by step, and leaves each result that helps as the bench's calibration.

    Args:
        bench: The bench, with its laser on.
        steps: Any of "camera", "timing", "registration", "response" and "twin". None of them means all.
        refresh: Instead of steps, follow a table that has drifted, in a few frames.
        refit: Instead of steps, fit the twin again to its stored frames, and take none.
        response_tables: A CSV file for each SLM whose phase the lab has measured. Later fits keep that curve.
        units: Of such a table: "radians", "degrees", "waves" or "pi".
        column: The name, or the number from 1, of such a table's phase column.
        effort: Scales the steps of each fit.
        device: The torch device to fit on: "auto", "cpu" or "cuda".
        acquisition_id: Labels the frames for those who watch them.
        progress: Is told each stage's name, the units done and the units in all.

    Raises:
        LabctlError: An argument is wrong, or a step fails. A bench that had a twin then keeps the
            calibration that it had.
    """
    from labctl.exchange.response_table import read_response_table
    from labctl_calibration.run import CalibrationRun

    started_s = time.perf_counter()
    config = config_of(bench)
    require_effort(effort)
    if [refresh, refit, bool(steps or response_tables)].count(True) > 1:
        raise LabctlError("Ask for one of these at a time: some steps, a refresh, or a refit.")
    names = [steps] if isinstance(steps, str) else steps
    asked = [_step_called(name) for name in names or STEPS]
    tables = {}
    for slm, path in (response_tables or {}).items():
        tables[slm] = read_response_table(Path(path), config, slm, units, CURVE_POINTS, column=column)
    if tables and "response" not in asked:
        raise LabctlError("A response table belongs to the response step, which was not asked for.")
    if device != "auto":
        from labctl.learning.fitting import choose_device

        # A wrong device is refused before any frame is taken.
        choose_device(device)
    with opened(bench, config) as control:
        run = CalibrationRun(control, effort, progress, acquisition_id, device)
        try:
            if refit:
                run.refit()
            else:
                require_laser_on(control, config)
                with plain_beam(control, put_back=False):
                    if refresh:
                        run.refresh()
                    else:
                        run.run(asked, tables)
        finally:
            for result in run.results:
                draw_result(result)
    return Calibrated(
        bench=config.name,
        simulated=config.simulated,
        calibration=run.current,
        results=run.results,
        frames=sum(result.frames for result in run.results),
        flushed_frames=sum(result.flushed_frames for result in run.results),
        seconds=time.perf_counter() - started_s,
        config=config,
        advice=table_advice(config, run.current) if run.has_located_planes else (),
    )


def check_drift(bench: BenchLike = None, acquisition_id: str = "") -> float:
    """Returns how much two reference frames have changed since the calibration, as a fraction.

    Past `DRIFT_LIMIT`, refresh it. `acquisition_id` labels the frames for those who watch them.

    Raises:
        LabctlError: The bench has no reference frames through its present prints, or its laser is off.
    """
    from labctl.acquire.drift import measure_drift

    config = config_of(bench)
    with opened(bench, config) as control:
        calibration = Calibration.in_use_on(control)
        if not calibration.reference:
            raise no_twin_error(config, "calibrated reference frames")
        require_laser_on(control, config)
        with plain_beam(control):
            drift = measure_drift(control, calibration, acquisition_id)
    if drift is None:
        raise LabctlError(
            f"The reference frames of bench {config.name} were taken through other prints than it has now. "
            f"Take new ones: {config.command('calibrate', '--refresh')}"
        )
    return drift


def use_calibration(bench: BenchLike, result_id: str | None) -> None:
    """Goes back to the calibration that a stored result made, or with None to the bench file as typed."""
    config = config_of(bench)
    with opened(bench, config) as control:
        if result_id is None:
            control.adopt(None)
            return
        changed = first_difference(load_result(result_id).table, table_key(control.status()))
        if changed:
            raise LabctlError(
                f"Calibration {result_id} was made with another `{changed}` than {config.name} has."
            )
        load_calibration(result_id).adopt_on(control)


def draw_result(result: StepResult) -> Path:
    """Returns the path of a result's picture, which is drawn first if it is missing."""
    if not result.picture.exists():
        from labctl.plots.calibration import step_figure
        from labctl.plots.saving import save_figure

        calibration = load_calibration(result.id)
        save_figure(step_figure(result, calibration, load_arrays(result.id)), result.picture)
    return result.picture


def require_effort(effort: float) -> None:
    """Raises LabctlError unless `effort` is above 0 and at most `MAX_EFFORT`."""
    if not 0 < effort <= MAX_EFFORT:
        raise LabctlError(f"The effort must be above 0 and at most {MAX_EFFORT}, not {effort}.")


def _step_called(name: str) -> Step:
    for step in STEPS:
        if step == name.lower():
            return step
    raise LabctlError(f"No calibration step is called {name!r}.{did_you_mean(name, STEPS)}")
