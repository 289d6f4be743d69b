"""Parsers for the values in replies. Each raises ValueError with the reason."""

import math
import re
from collections.abc import Mapping


def number(text: str) -> float:
    """Returns the finite decimal number that `text` spells, or raises `ValueError`."""
    # float() alone would also take "nan", "1_0" and digits of other scripts.
    if not re.fullmatch(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?", text):
        raise ValueError("not a number")
    if not math.isfinite(value := float(text)):
        raise ValueError("not a finite number")
    return value


def flag(text: str) -> bool:
    """Returns True for 1 or ON and False for 0 or OFF, in any letter case, or raises `ValueError`."""
    if text.upper() not in ("0", "1", "OFF", "ON"):
        raise ValueError("neither on nor off")
    return text.upper() in ("1", "ON")


def hex_word(text: str, digits: int) -> int:
    """Returns the value of exactly `digits` hexadecimal digits, or raises `ValueError`."""
    if not re.fullmatch(f"[0-9A-Fa-f]{{{digits}}}", text):
        raise ValueError(f"not {digits} hexadecimal digits")
    return int(text, 16)


def printable(text: str) -> str:
    """Returns `text` if it is one line of printable ASCII and not empty, or raises `ValueError`."""
    if not (text and text.isascii() and text.isprintable()):
        raise ValueError("not a line of text")
    return text


def nothing(text: str) -> None:
    """Raises `ValueError` unless `text` is empty."""
    if text:
        raise ValueError("not an acknowledgement")


def name_bits(word: int, names: Mapping[int, str]) -> str:
    """Returns the bits that are set in `word` as a list for a message. `names` is keyed by bit number."""
    return ", ".join(names.get(bit, f"bit {bit}") for bit in range(word.bit_length()) if word >> bit & 1)
