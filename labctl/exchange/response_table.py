"""A lab's own table of phase against grey level, from a CSV file."""

import csv
import math
import re
from itertools import zip_longest
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import interpolate, optimize

from labctl.devices.config import BenchConfig
from labctl.errors import LabctlError, did_you_mean

MAX_BYTES = 8_000_000
MIN_ROWS = 4
RADIANS_IN = {"radians": 1, "degrees": math.pi / 180, "waves": math.tau, "pi": math.pi}
UNIT_WORDS = {
    "radians": r"\brad(ians?)?\b",
    "degrees": r"\bdeg(rees?)?\b|°",
    "waves": r"\b(waves?|lambda|turns?|cycles?)\b|λ|\b2 ?(pi|π)",
    "pi": r"(?<![\d\w])(?<!2 )(pi|π)\b",
}
# A stroke outside this range, in turns, is no phase table of a modulator that could show a mask.
PLAUSIBLE_TURNS = (0.3, 4)
MAX_FALL_SHARE = 0.1
MIN_LEVELS_COVERED = 0.8


def read_response_table(
    path: Path, config: BenchConfig, slm: str, units: str | None, points: int
) -> NDArray[np.float64]:
    """The phase gained since level 0, rising, at `points` even steps over the panel's levels."""
    layers = {region.slm for region in list(config.regions())[1:]}
    if slm not in layers:
        raise LabctlError(f"No SLM called {slm!r} shows a layer.{did_you_mean(slm, layers)}")
    words, rows = _read(path)
    _require_wavelength(path, words, config.wavelength_nm)
    levels, values = _columns(path, words, rows, config.slms[slm].top_level)
    phase_rad = values * RADIANS_IN[_units(path, words, values, units)]
    turns = np.ptp(phase_rad) / math.tau
    if not PLAUSIBLE_TURNS[0] <= turns <= PLAUSIBLE_TURNS[1]:
        raise LabctlError(
            f"{path} spans {turns:.3g} turns of phase, which no SLM's stroke does. Check its units."
        )
    if len(levels) >= 16:
        phase_rad = np.unwrap(phase_rad)
    phase_rad *= np.sign(np.polyfit(levels, phase_rad, 1)[0])
    rising = optimize.isotonic_regression(phase_rad).x
    if np.abs(rising - phase_rad).max() > MAX_FALL_SHARE * np.ptp(phase_rad):
        worst = levels[np.abs(rising - phase_rad).argmax()]
        raise LabctlError(f"The phase in {path} turns back by more than noise would, near level {worst:g}.")
    wanted = np.linspace(0, config.slms[slm].top_level, points)
    inside = wanted.clip(levels[0], levels[-1])
    mean_slope = (rising[-1] - rising[0]) / (levels[-1] - levels[0])
    curve = interpolate.PchipInterpolator(levels, rising)(inside) + mean_slope * (wanted - inside)
    return np.asarray(curve - curve[0])


def _read(path: Path) -> tuple[list[list[str]], NDArray[np.float64]]:
    """The lines of words above the numbers, and the numbers."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise LabctlError(f"{path} is over {MAX_BYTES:,} bytes, too large for a response table.")
        lines = path.read_text(encoding="utf-8-sig").replace("−", "-").splitlines()
    except OSError as error:
        raise LabctlError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise LabctlError(f"{path} is not UTF-8 text. Save it again as CSV UTF-8.") from error
    numeric = [line for line in lines if re.match(r".*\d", line)]
    separator = next((mark for mark in "\t;|," if numeric and mark in numeric[-1].strip()), " ")
    if separator == "," and re.fullmatch(r"\d+ +-?\d+,\d+", numeric[-1].strip()):
        separator = " "
    words: list[list[str]] = []
    rows: dict[int, list[float]] = {}
    for number, cells in enumerate(csv.reader(lines, delimiter=separator, skipinitialspace=True), 1):
        filled = [cell.strip() for cell in cells if cell.strip()]
        if not filled or (rows and filled[0].startswith("#")):
            continue
        if rows or not math.isnan(_number(filled[0])) or sum(not math.isnan(_number(c)) for c in filled) > 1:
            rows[number] = list(map(_number, cells))
        else:
            words.append(cells)
    if len(rows) < MIN_ROWS:
        raise LabctlError(f"{path} needs at least {MIN_ROWS} rows of a grey level and its phase.")
    table = np.array(list(zip_longest(*rows.values(), fillvalue=math.nan))).T
    # Columns of notes, or of nothing, are left out.
    used = np.flatnonzero(~np.isnan(table).all(axis=0))
    for number, row in zip(rows, table[:, used], strict=True):
        if not np.isfinite(row).all():
            raise LabctlError(f"{path}, line {number}: {lines[number - 1][:60]!r} lacks a finite number.")
    if words and len(words[-1]) > used[-1]:
        words[-1] = [words[-1][index] for index in used]
    return words, table[:, used]


def _number(cell: str) -> float:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return math.nan


def _columns(
    path: Path, words: list[list[str]], rows: NDArray[np.float64], top_level: int
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Levels in rising order, each once, and the mean value at each."""
    header = [cell.lower() for cell in words[-1]] if words and len(words[-1]) == rows.shape[1] else []

    def column(pattern: str) -> int | None:
        return next((index for index, name in enumerate(header) if re.search(pattern, name)), None)

    level, phase = column(r"gr[ea]y|level|^gl$"), column("|".join(["phase", "retard", *UNIT_WORDS.values()]))
    if rows.shape[1] == 1 and len(rows) == top_level + 1:
        levels, values = np.arange(len(rows), dtype=np.float64), rows[:, 0]
    elif level is not None and phase is not None and level != phase:
        levels, values = rows[:, level], rows[:, phase]
    elif rows.shape[1] == 2:
        levels, values = rows.T[::-1] if level == 1 or phase == 0 else rows.T
    else:
        raise LabctlError(f"{path} has {rows.shape[1]} columns. Give two, or name them `level` and `phase`.")
    if levels.min() < 0 or levels.max() > top_level or np.ptp(levels) < MIN_LEVELS_COVERED * top_level:
        raise LabctlError(
            f"The grey levels in {path} run from {levels.min():g} to {levels.max():g}, but the panel's run "
            f"from 0 to {top_level}. The table must cover most of them, with the levels first or named "
            "`level`."
        )
    unique, place = np.unique(levels, return_inverse=True)
    return unique, np.bincount(place, values) / np.bincount(place)


def _units(path: Path, words: list[list[str]], values: NDArray[np.float64], given: str | None) -> str:
    text = " ".join(cell for line in words for cell in line).lower().replace("_", " ")
    last = " ".join(words[-1]).lower().replace("_", " ") if words else ""
    named = [unit for unit, pattern in UNIT_WORDS.items() if re.search(pattern, last)]
    if "pi" in named and "radians" in named:
        named.remove("radians")
    whole = bool((values == np.rint(values)).all())
    if not named and (
        re.search(r"volt|\bdac\b|drive|\bcodes?\b", text) or (whole and np.ptp(values) > 50 and not given)
    ):
        raise LabctlError(
            f"{path} looks like a vendor's look-up table: it gives the drive code for each grey level, not "
            "the phase, and belongs in the SLM's own controller. Let `labctl calibrate` measure the phase. "
            "If these are whole degrees, say so with --units degrees."
        )
    if given:
        if given.lower() not in RADIANS_IN:
            raise LabctlError(f"No units are called {given!r}.{did_you_mean(given, RADIANS_IN)}")
        if len(named) == 1 and named[0] != given.lower():
            raise LabctlError(f"The header of {path} says {named[0]}, but --units says {given}.")
        return given.lower()
    if len(named) == 1:
        return named[0]
    # Unnamed, a span is taken only in the one unit that makes it a usual stroke.
    usual = [unit for unit, factor in RADIANS_IN.items() if 0.7 <= np.ptp(values) * factor / math.tau <= 1.35]
    if len(usual) != 1 or usual == ["pi"]:
        raise LabctlError(f"{path} does not say its units. Add --units with one of: {', '.join(RADIANS_IN)}.")
    return usual[0]


def _require_wavelength(path: Path, words: list[list[str]], wavelength_nm: float) -> None:
    text = " ".join(cell for line in words for cell in line)
    stated = [
        float(number.replace(",", ".")) for number in re.findall(r"(\d{3,4}(?:[.,]\d+)?) ?nm", text, re.I)
    ]
    if stated and all(abs(each / wavelength_nm - 1) > 0.01 for each in stated):
        raise LabctlError(
            f"{path} is for {stated[0]:g} nm, but the bench's wavelength is {wavelength_nm:g} nm."
        )
