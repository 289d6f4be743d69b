"""Which columns of a response table hold the grey level and the phase, and in which units."""

import math
import re
from dataclasses import dataclass

import numpy as np

from labctl.csv_tables import CsvTable
from labctl.errors import LabctlError, did_you_mean
from labctl.wavelength_labels import require_wavelength, same_wavelength, wavelengths_in

RADIANS_IN = {"radians": 1.0, "degrees": math.pi / 180, "waves": math.tau, "pi": math.pi}

LEVEL = r"gr[ea]y|level|\bgl\b|\bgv\b"
PHASE = r"phase|retard|\bphi\b|φ|ϕ"
WAVELENGTH = r"^(wavelength|lambda|λ)\W*(nm)?\W*$"
OTHER_QUANTITY = (
    r"intensit|power|volt|drive|\bdac\b|\bcodes?\b|\blut\b|transmi|reflect|counts|signal|amplitude|efficien"
    r"|\btime|\btemp|\bindex\b|[(\[] ?([mµu]?[vw]|%|a\.?u\.?) ?[)\]]"
)
UNCERTAINTY = r"\b(std|stdev|sd|sigma|err|error|uncertainty|deviation|residual)\b|σ|±"
NOT_MEASURED = r"target|ideal|desired|wanted|nominal|expected|requested"

PI = r"(?:(?<![a-z])pi\b|π)"
TWO_PI = rf"(?<![\d.])2 ?[*x×·]? ?{PI}"
# These mention a unit's word without giving the column's units: "mod 2π", "λ = 532 nm", "at 25 °C", "π/2".
NO_UNIT = (
    rf"(\bmod(ulo)?|\bto|\bat|\bwrapped|\.\.|[-–,±]) ?\(?({TWO_PI}|{PI})",
    r"(λ|lambda) ?[=:/]? ?\d",
    r"\d ?(°|deg)|° ?c\b",
    rf"({TWO_PI}|{PI}) ?/ ?\d",
)
UNIT_PATTERNS = {
    "waves": rf"\b(waves?|wavelengths|lambda|turns?|cycles?)\b|λ|{TWO_PI}",
    "pi": rf"(?<![\d.])(?<![\d.] )(?<![\d.][*x×·])(?<![\d.] [*x×·] ){PI}",
    "radians": r"\brad(ians?)?\b",
    "degrees": r"\bdeg(rees?)?\b|°",
}


@dataclass(frozen=True)
class Column:
    """A column of numbers. `index` counts from 0, and `name` is empty if the table has no header."""

    index: int
    name: str

    def says(self, pattern: str) -> bool:
        """Returns whether the name matches a regular expression, in any letter case."""
        return re.search(pattern, _plain(self.name)) is not None

    @property
    def label(self) -> str:
        """The column as a message names it."""
        return f"{self.index + 1} ({self.name[:40]!r})" if self.name else str(self.index + 1)


def named_columns(table: CsvTable) -> list[Column]:
    """Returns the table's columns of numbers, named by its header and by a row of units under that."""
    indices = table.numeric_columns
    header = table.text_rows[-1] if table.text_rows else []
    if len(table.text_rows) > 1 and _holds_only_units(header):
        above = table.text_rows[-2]
        units = header + [""] * len(above)
        header = [f"{name} {unit}".strip() for name, unit in zip(above, units, strict=False)]
    header = _without_stray_spaces(header, table.values.shape[1])
    # A line with one cell is a title, unless there is only one column.
    filled = sum(1 for cell in header if cell)
    if len(header) <= indices[-1] or (filled < 2 and len(indices) > 1 and not header[indices[-1]]):
        return [Column(index, "") for index in indices]
    return [Column(index, header[index]) for index in indices]


def level_column(table: CsvTable, columns: list[Column]) -> Column:
    """Returns the column of grey levels: the one so named, or else the first that is not the phase."""
    others = [column for column in columns if not column.says(PHASE) and not _units_in(column.name)]
    named = [column for column in others if column.says(LEVEL)]
    if len(named) == 1:
        return named[0]
    if len(columns) == 2 and others and not named:
        return others[0]
    raise LabctlError(
        f"{table.path} has the columns {_listed(columns)}, and it is not plain which holds the grey levels. "
        "Name that one alone `level` in a header row."
    )


def phase_column(table: CsvTable, columns: list[Column], asked: str | None, wavelength_nm: float) -> Column:
    """Returns the column of measured phases among `columns`, which leave out the grey levels.

    `asked` is the name or number that the user gave, if any. LabctlError is raised if no column holds
    phases, or if several could.
    """
    if asked is not None:
        columns = [_column_called(table, columns, asked)]
    phases = [column for column in columns if _could_be_phase(column)]
    if not phases:
        raise LabctlError(
            f"{table.path} holds no phases, only the column {_listed(columns)}. A table of intensities is no "
            "response table, and a vendor's look-up table of drive codes or voltages belongs in the SLM's "
            "own controller. Leave out --response-table, and labctl measures the phase itself."
        )
    if len(phases) > 1:
        phases = [column for column in phases if _varies(table, column)] or phases
    stated_nm = [wavelengths_in(column.name) for column in phases]
    if all(stated_nm):
        require_wavelength(str(table.path), [nm for each in stated_nm for nm in each], wavelength_nm)
        phases = [column for column in phases if _names_wavelength(column, wavelength_nm)]
    if len(phases) > 1 or (asked is None and phases[0].says(NOT_MEASURED)):
        raise LabctlError(
            f"It is ambiguous which column of {table.path} holds the measured phase: {_listed(phases)}. "
            "Give its name or number with --column."
        )
    return phases[0]


def radians_per_unit(table: CsvTable, column: Column, given: str | None) -> float:
    """Returns the radians in one unit of the phase column, from its header or from the `given` units.

    LabctlError is raised if neither states the units, or if the two disagree.
    """
    named = _units_in(column.name)
    if given is None:
        if len(named) != 1:
            raise LabctlError(
                f"{table.path} does not say its units. If column {column.label} holds phases, and not "
                "intensities or the drive codes of a vendor's look-up table, add --units with one of: "
                f"{', '.join(RADIANS_IN)}."
            )
        return RADIANS_IN[named[0]]
    units = given.strip().lower()
    if units not in RADIANS_IN:
        raise LabctlError(f"No units are called {given!r}.{did_you_mean(given, RADIANS_IN)}")
    if named and units not in named:
        raise LabctlError(f"The header of {table.path} says {named[0]}, but --units says {given}.")
    return RADIANS_IN[units]


def _plain(name: str) -> str:
    words = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", name)
    return " ".join(words.lower().replace("_", " ").split())


def _units_in(name: str) -> list[str]:
    text = _plain(name)
    for pattern in NO_UNIT:
        text = re.sub(pattern, " ", text)
    named = [unit for unit, pattern in UNIT_PATTERNS.items() if re.search(pattern, text)]
    # In "π rad" and "rad/2π" the unit is the multiple of π.
    if "radians" in named and re.search(rf"{PI}\)? ?rad|rad(ians?)?[)\]]? ?/", text):
        named.remove("radians")
    return named


def _holds_only_units(cells: list[str]) -> bool:
    text = _plain(" ".join(cells))
    # Dashes stand for columns that have no unit.
    if not re.search(r"\w", text):
        return True
    return bool(_units_in(text)) and not re.search(PHASE, text) and not re.search(LEVEL, _plain(cells[0]))


def _without_stray_spaces(header: list[str], width: int) -> list[str]:
    """Rejoins a header such as "Grey level Phase (rad)", which spaces have cut into too many cells."""
    while header and not header[-1] and len(header) > width:
        header = header[:-1]
    if len(header) <= width:
        return header
    text = " ".join(header)
    match = re.fullmatch(rf"(.*(?:{LEVEL})\S*) (.+)", text, re.IGNORECASE)
    if width == 2 and match:
        return [match[1], match[2]]
    names = re.split(r" (?![(\[])", text.lstrip("# "))
    if len(names) == width:
        return names
    # Cells that cannot be matched with the columns name none of them.
    return []


def _could_be_phase(column: Column) -> bool:
    if column.says(UNCERTAINTY) or column.says(WAVELENGTH):
        return False
    return column.says(PHASE) or not column.says(OTHER_QUANTITY)


def _varies(table: CsvTable, column: Column) -> bool:
    """Whether a column is more than a constant or the rows' numbers."""
    steps = np.diff(np.nan_to_num(table.values[:, column.index], posinf=0, neginf=0))
    return not ((steps == 0).all() or (steps == 1).all())


def _names_wavelength(column: Column, wavelength_nm: float) -> bool:
    return any(same_wavelength(each, wavelength_nm) for each in wavelengths_in(column.name))


def _column_called(table: CsvTable, columns: list[Column], asked: str) -> Column:
    wanted = _plain(asked)
    matches = [column for column in columns if wanted in (_plain(column.name), str(column.index + 1))]
    if not matches:
        matches = [column for column in columns if wanted in _plain(column.name)]
    if len(matches) != 1:
        raise LabctlError(
            f"--column {asked!r} does not name one column of {table.path}. Choose from: {_listed(columns)}."
        )
    return matches[0]


def _listed(columns: list[Column]) -> str:
    labels = [column.label for column in columns[:12]]
    if len(columns) > 12:
        labels.append(f"and {len(columns) - 12} more")
    return ", ".join(labels)
