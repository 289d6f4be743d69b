"""One picture for each step of a calibration."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from labctl.acquire.settling import SETTLED_SHARE
from labctl.bench_labels import bench_label
from labctl.store.calibration import Calibration
from labctl.store.calibrations import StepResult

Arrays = dict[str, NDArray[Any]]


def step_figure(result: StepResult, calibration: Calibration, arrays: Arrays) -> Figure:
    """Draws a step's `result`, from the `calibration` that it made and the `arrays` stored with it."""
    draw, panels = {
        "camera": (_camera, 2),
        "timing": (_timing, 1),
        "registration": (_registration, 3),
        "response": (_response, 3),
        "twin": (_twin, 4 if calibration.sensor_gain else 3),
    }[result.step]
    figure = Figure(figsize=(max(8, 4 * panels), 4.3), layout="constrained")
    draw(figure.subplots(1, panels, squeeze=False)[0], calibration, arrays)
    figure.suptitle(
        f"{result.plan.capitalize()}, bench {bench_label(result.bench, result.simulated)}"
        f"{'' if result.adopted else ', NOT ADOPTED'}\n"
        f"{result.quality.capitalize()}: {result.before:.3g} before, {result.after:.3g} after",
        parse_math=False,
    )
    return figure


def _camera(axes: Any, calibration: Calibration, arrays: Arrays) -> None:
    assert calibration.camera
    hot = np.reshape(calibration.camera.hot_pixels, (-1, 2))
    _frame(axes[0], arrays["plain"], f"The plain beam, and {len(hot)} hot pixels")
    axes[0].scatter(hot[:, 1], hot[:, 0], 10, facecolors="none", edgecolors="red", linewidths=0.5)
    exposures_ms = arrays["exposures_s"] * 1e3
    signals = arrays["signals"]
    axes[1].axline((0, 0), slope=signals @ exposures_ms / (exposures_ms @ exposures_ms), color="grey", lw=1)
    axes[1].plot(exposures_ms, signals, "o")
    axes[1].set(title="Linearity", xlabel="Exposure (ms)", ylabel="Counts above dark")


def _timing(axes: Any, calibration: Calibration, arrays: Arrays) -> None:
    assert calibration.timing
    for key, (waits_ms, left) in arrays.items():
        name = key.removeprefix("decay ")
        settle_ms = calibration.timing.settle_ms[name]
        (line,) = axes[0].plot(waits_ms, left, "o-", label=f"{name}: {settle_ms:g} ms")
        axes[0].axvline(settle_ms, color=line.get_color(), lw=1)
    axes[0].axhline(SETTLED_SHARE, color="grey", ls=":")
    axes[0].set_yscale("symlog", linthresh=0.01)
    axes[0].set(
        xlabel="Wait (ms)", ylabel="Share left", xlim=(0, 2 * max(calibration.timing.settle_ms.values()) + 1)
    )
    axes[0].legend(title=f"The camera lags by {calibration.timing.discard_frames} frames")


def _registration(axes: Any, calibration: Calibration, arrays: Arrays) -> None:
    _pair(axes[1:], arrays)
    if not len(arrays["spots"]):
        _positions(axes[0], calibration)
        return
    for index, spots in enumerate(arrays["spots"]):
        axes[0].plot(spots[:, 1], spots[:, 0], ".-", lw=0.8, label=f"Layer {index}" if index else "Input")
    axes[0].invert_yaxis()
    axes[0].set(
        title="The same five foci from each plane", xlabel="Sensor column", ylabel="Sensor row", aspect=1
    )
    axes[0].legend(fontsize=8)


def _positions(axes: Axes, calibration: Calibration) -> None:
    assert calibration.layout
    for index, placement in enumerate(calibration.layout.planes):
        row, column = placement.position
        axes.plot(column, row, "o", label=f"Layer {index}" if index else "Input")
    axes.invert_yaxis()
    axes.set_aspect(1, adjustable="datalim")
    axes.set(title="Each plane from the axis", xlabel="Columns (neurons)", ylabel="Rows (neurons)")
    axes.legend(fontsize=8)


def _response(axes: Any, calibration: Calibration, arrays: Arrays) -> None:
    assert calibration.input_response
    drive = np.linspace(0, 1, len(calibration.input_response.amplitude))
    curves = dict(calibration.responses)
    if calibration.input_phase:
        curves["The input, as a phase"] = calibration.input_phase
    for name, curve in curves.items():
        axes[0].plot(drive, np.divide(curve.phase_rad, math.pi), label=name)
        axes[1].plot(drive, curve.amplitude)
    axes[0].set(title="Phase", xlabel="Grey level, as a share of the top", ylabel="π rad")
    if curves:
        axes[0].legend()
    axes[1].set(title="Amplitude", xlabel="Grey level, as a share of the top", ylim=(0, 1.05))
    axes[2].axline((0, 0), slope=1, color="grey", lw=1)
    axes[2].plot(drive, calibration.input_response.amplitude, color="black")
    axes[2].set(title="The input", xlabel="Amplitude asked for", ylabel="Amplitude shown")


def _twin(axes: Any, calibration: Calibration, arrays: Arrays) -> None:
    top = _pair(axes, arrays)
    image = axes[2].imshow(arrays["seen"] - arrays["predicted"], cmap="RdBu_r", vmin=-top / 4, vmax=top / 4)
    axes[2].set(title="Camera less twin", xticks=[], yticks=[])
    axes[2].figure.colorbar(image, ax=axes[2], label="Counts", shrink=0.8)
    if calibration.sensor_gain:
        image = axes[3].imshow(calibration.sensor_gain.as_array(), cmap="gray")
        axes[3].set(title="The sensor's gain", xticks=[], yticks=[])
        axes[3].figure.colorbar(image, ax=axes[3], shrink=0.8)


def _pair(axes: Any, arrays: Arrays) -> float:
    top = _frame(axes[0], arrays["seen"], "A probe kept from the fit, on the camera")
    return _frame(axes[1], arrays["predicted"], "The same, in the twin", top)


def _frame(axes: Axes, counts: NDArray[Any], title: str, top: float | None = None) -> float:
    top = top or float(np.quantile(counts, 0.998))
    axes.imshow(counts, cmap="gray", vmin=0, vmax=top)
    axes.set(title=title, xticks=[], yticks=[])
    return top
