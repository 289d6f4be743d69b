"""The tables that `program.py` writes and `interpreter.py` carries out."""

from enum import IntEnum

import numpy as np


class Operation(IntEnum):
    """What an instruction does to one strip. `interpreter.py` relies on their order."""

    READ_COMPLEX = 0
    READ_REAL = 1
    WRITE_COMPLEX = 2
    WRITE_INTENSITY = 3
    COPY = 4
    TURN = 5
    MATRIX = 6
    SCREEN = 7
    SCREEN_AND_KEEP = 8
    SCREEN_ADJOINT = 9
    SCREEN_GRADIENT = 10
    FIRST_STAGE = 11
    STAGE = 12
    LAST_STAGE = 13
    FILTER_STAGE = 14
    LAST_STAGE_ADJOINT = 15
    STAGE_ADJOINT = 16


class Area(IntEnum):
    """The blocks of memory that instructions refer to. Their addresses are given anew at each run."""

    # The offset is itself the address, of a table that the program owns.
    CONSTANTS = 0
    INPUT = 1
    OUTPUT = 2
    # Two strips that a thread works in.
    LINES = 3
    # Two planes. Each sweep reads one and writes the other.
    PLANES = 4
    KEPT = 5
    GRADIENTS = 6
    # The first screen. Each further screen has the next number.
    SCREENS = 7


# An operand's address is that of its area, plus `offset`, plus `per_strip` for each strip before this one.
OPERAND = np.dtype([("area", np.int64), ("offset", np.int64), ("per_strip", np.int64)])
INSTRUCTION = np.dtype(
    [
        ("operation", np.int64),
        ("source", OPERAND),
        ("target", OPERAND),
        ("factors", OPERAND),
        ("kept", OPERAND),
        ("gradient", OPERAND),
        ("columns", OPERAND),
        ("samples", np.int64),
        # A stage's radix, or the number of entries in each row of a matrix.
        ("width", np.int64),
        ("butterflies", np.int64),
        ("blocks", np.int64),
        # The bytes from one row of a NumPy array to the next, or from one turned strip to the next.
        ("stride", np.int64),
    ]
)
# A sweep applies the instructions from `first` up to `end` to each strip of a plane of `lines` lines.
SWEEP = np.dtype([("first", np.int64), ("end", np.int64), ("lines", np.int64)])
# Where an area is, and how far it moves from one field of a batch to the next.
PLACE = np.dtype([("address", np.int64), ("per_field", np.int64)])
