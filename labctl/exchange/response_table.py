"""A lab's own table of phase against grey level, from a CSV file."""

import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import interpolate, optimize

from labctl.array_files import Floats
from labctl.csv_tables import CsvTable, read_csv_table
from labctl.devices.config import BenchConfig
from labctl.devices.plane_config import Region
from labctl.errors import LabctlError, did_you_mean
from labctl.exchange.response_columns import (
    WAVELENGTH,
    Column,
    level_column,
    named_columns,
    phase_column,
    radians_per_unit,
)
from labctl.wavelength_labels import require_wavelength, same_wavelength, wavelengths_in

MIN_ROWS = 4
# A stroke outside this range, in turns, is no phase table of a modulator that could show a mask.
MIN_TURNS = 0.3
MAX_TURNS = 4
# Wrapped phases span one turn, and a little more with noise.
MAX_WRAPPED_TURNS = 1.1
# How far, as a share of the stroke, noise may take a phase from the rising curve.
MAX_NOISE_SHARE = 0.1
MIN_LEVELS_COVERED = 0.8


def read_response_table(
    path: Path, config: BenchConfig, slm: str, units: str | None, points: int, column: str | None = None
) -> Floats:
    """Reads a table of phase against grey level.

    Args:
        path: The CSV file.
        config: The bench, which gives the wavelength and the panel's range of levels.
        slm: The name of the panel that the table describes.
        units: "radians", "degrees", "waves" or "pi". None requires the header to state them.
        points: How many evenly spaced levels to return, from 0 to the panel's top level.
        column: The name, or the number from 1, of the phase column. None requires it to be plain.

    Returns:
        The phase gained since level 0, in radians, which never falls. Its shape is (points,).

    Raises:
        LabctlError: The column or the units are ambiguous, the table is for another wavelength or panel,
            or it holds no phase response.
    """
    panels = {layer.slm for layer in config.layers if isinstance(layer, Region)}
    if slm not in panels:
        raise LabctlError(f"No SLM called {slm!r} shows a layer.{did_you_mean(slm, panels)}")
    top_level = config.slms[slm].top_level
    table = read_csv_table(path)
    columns = named_columns(table)

    if len(columns) == 1:
        if len(table.values) != top_level + 1:
            raise LabctlError(
                f"{path} has one column of {len(table.values)} numbers. Give a grey level beside each phase, "
                f"or one phase for each of the panel's {top_level + 1} levels."
            )
        levels = np.arange(top_level + 1, dtype=np.float64)
    else:
        of_levels = level_column(table, columns)
        columns.remove(of_levels)
        levels = table.numbers([of_levels.index])[:, 0]
    of_phases = phase_column(table, columns, column, config.wavelength_nm)
    phase_rad = table.numbers([of_phases.index])[:, 0] * radians_per_unit(table, of_phases, units)

    rows = _rows_for_wavelength(table, columns, of_phases, config.wavelength_nm)
    rows = rows[np.argsort(levels[rows], kind="stable")]
    _require_levels(path, levels[rows], top_level)
    unique_levels, rising_rad = _rising_curve(path, levels[rows], phase_rad[rows])
    return _at_levels(unique_levels, rising_rad, np.linspace(0, top_level, points, dtype=np.float64))


def _rows_for_wavelength(
    table: CsvTable, columns: list[Column], of_phases: Column, bench_nm: float
) -> NDArray[np.intp]:
    """The wavelength is stated by a column of its own, the header, a title or the name, in that order."""
    for column in columns:
        if column.says(WAVELENGTH):
            stated_nm = table.numbers([column.index])[:, 0].tolist()
            require_wavelength(str(table.path), stated_nm, bench_nm)
            return np.flatnonzero([same_wavelength(each, bench_nm) for each in stated_nm])
    titles = " ".join(" ".join(row) for row in table.text_rows)
    stated_nm = wavelengths_in(of_phases.name) or wavelengths_in(titles) or wavelengths_in(table.path.name)
    require_wavelength(str(table.path), stated_nm, bench_nm)
    return np.arange(len(table.values))


def _require_levels(path: Path, levels: Floats, top_level: int) -> None:
    if len(np.unique(levels)) < MIN_ROWS:
        raise LabctlError(f"{path} needs at least {MIN_ROWS} rows of a grey level and its phase.")
    if levels.min() < 0 or levels.max() > top_level or np.ptp(levels) < MIN_LEVELS_COVERED * top_level:
        raise LabctlError(
            f"The grey levels in {path} run from {levels.min():g} to {levels.max():g}, but the panel's run "
            f"from 0 to {top_level}. The table must cover most of them, with the levels first or named "
            "`level`."
        )


def _rising_curve(path: Path, levels: Floats, phase_rad: Floats) -> tuple[Floats, Floats]:
    """Returns each of the sorted levels once, and the phases there, unwrapped and made to rise."""
    steps = np.diff(phase_rad)
    monotonic = (steps >= 0).all() or (steps <= 0).all()
    if not monotonic and np.ptp(phase_rad) <= MAX_WRAPPED_TURNS * math.tau:
        phase_rad = np.unwrap(phase_rad)
    stroke_rad = np.ptp(phase_rad)
    if not MIN_TURNS <= stroke_rad / math.tau <= MAX_TURNS:
        raise LabctlError(
            f"{path} spans {stroke_rad / math.tau:.3g} turns of phase, which no SLM's stroke does. "
            "Check its units."
        )
    if np.polyfit(levels, phase_rad, 1)[0] < 0:
        phase_rad = -phase_rad

    unique_levels, place = np.unique(levels, return_inverse=True)
    mean_rad = np.bincount(place, phase_rad) / np.bincount(place)
    scatter_rad = np.abs(phase_rad - mean_rad[place])
    if scatter_rad.max() > MAX_NOISE_SHARE / 2 * stroke_rad:
        raise LabctlError(
            f"{path} gives level {levels[scatter_rad.argmax()]:g} several phases that disagree. "
            "Keep only the rows of one panel at one wavelength."
        )
    rising_rad = optimize.isotonic_regression(mean_rad).x
    fall_rad = np.abs(rising_rad - mean_rad)
    if fall_rad.max() > MAX_NOISE_SHARE * stroke_rad:
        raise LabctlError(
            f"The phase in {path} turns back by more than noise would, near level "
            f"{unique_levels[fall_rad.argmax()]:g}."
        )
    return unique_levels, rising_rad


def _at_levels(levels: Floats, rising_rad: Floats, wanted: Floats) -> Floats:
    """Interpolates the curve, and continues it at its mean slope where the table stops short."""
    inside = wanted.clip(levels[0], levels[-1])
    mean_slope = (rising_rad[-1] - rising_rad[0]) / (levels[-1] - levels[0])
    curve = interpolate.PchipInterpolator(levels, rising_rad)(inside) + mean_slope * (wanted - inside)
    return np.asarray(curve - curve[0])
