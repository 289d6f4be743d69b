"""Which columns of a response table hold the grey level and the phase, and in which units."""

import math
import re
from dataclasses import dataclass

import numpy as np

from labctl.csv_tables import CsvTable
from labctl.errors import LabctlError, did_you_mean, listed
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

# The words that bear on a column's units, and the symbols that stand for them. Other words do not count.
UNIT_WORDS = {
    "rad": r"rad(ians?)?",
    "°": r"deg(rees?)?",
    "λ": r"waves?|wavelengths|lambda|turns?|cycles?",
    "π": r"pi",
    "/": r"over|per|divided",
    "*": r"x|times",
    "2": r"two|twice|double",
    "?": r"half|halves|quarters?|milli|sin|cos|tan|exp|log|max|stroke|range",
}
# Units are plain only if the header's symbols, without spaces and brackets, are exactly one of these.
UNIT_SYMBOLS = {
    "radians": r"rad",
    "degrees": r"°",
    "waves": r"[/*]?λ|(rad/|[/*])?2\*?π(rad)?",
    "pi": r"(rad/|[/*])?π(rad)?",
}
# These remarks leave the units as they are: "λ = 532 nm" and "mod 2π".
REMARKS = r"((λ|lambda) ?[=:]? ?)?[\d.,]+ ?nm|\bmod(ulo)? ?2 ?\*? ?(pi|π)"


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
    if len(columns) == 2 and others and not named and not others[0].says("volt"):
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
        if named is None:
            raise LabctlError(
                f"{table.path} does not say its units. If column {column.label} holds phases, and not "
                "intensities or the drive codes of a vendor's look-up table, add --units with one of: "
                f"{', '.join(RADIANS_IN)}."
            )
        return RADIANS_IN[named]
    units = given.strip().lower()
    if units not in RADIANS_IN:
        raise LabctlError(f"No units are called {given!r}.{did_you_mean(given, RADIANS_IN)}")
    if named is not None and named != units:
        raise LabctlError(f"The header of {table.path} says {named}, but --units says {given}.")
    return RADIANS_IN[units]


def _plain(name: str) -> str:
    words = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", name)
    return " ".join(words.lower().replace("_", " ").split())


def _units_in(name: str) -> str | None:
    text = re.sub(REMARKS, " ", _plain(name))
    text = re.sub(r"\bx(?=2|pi)|[×·]", "*", text)
    symbols = ""
    # A word may end in a digit, as "slm2" does.
    for token in re.findall(r"[^\W\dπλ][^\Wπλ]*|[\dπλ°/*^=]", text):
        if len(token) == 1 and token in "0123456789πλ°/*^=":
            symbols += token
        for symbol, pattern in UNIT_WORDS.items():
            if re.fullmatch(pattern, token):
                symbols += symbol
    for units, pattern in UNIT_SYMBOLS.items():
        if re.fullmatch(pattern, symbols):
            return units
    return None


def _holds_only_units(cells: list[str]) -> bool:
    text = _plain(" ".join(cells))
    # Dashes stand for columns that have no unit.
    if not re.search(r"[\w°]", text):
        return True
    names_a_column = re.search(PHASE, text) or re.search(LEVEL, _plain(cells[0]))
    return not names_a_column and any(_units_in(cell) for cell in cells)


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
    return listed([column.label for column in columns], most=12)
