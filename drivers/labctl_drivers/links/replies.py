"""Parsers for the values in replies. Each raises ValueError with the reason."""

import math
import re
from collections.abc import Mapping


def number(text: str) -> float:
    # float() alone would also take "nan", "1_0" and digits of other scripts.
    if not re.fullmatch(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?", text):
        raise ValueError("not a number")
    if not math.isfinite(value := float(text)):
        raise ValueError("not a finite number")
    return value


def flag(text: str) -> bool:
    if text.upper() not in ("0", "1", "OFF", "ON"):
        raise ValueError("neither on nor off")
    return text.upper() in ("1", "ON")


def hex_word(text: str, digits: int) -> int:
    if not re.fullmatch(f"[0-9A-Fa-f]{{{digits}}}", text):
        raise ValueError(f"not {digits} hexadecimal digits")
    return int(text, 16)


def printable(text: str) -> str:
    if not (text and text.isascii() and text.isprintable()):
        raise ValueError("not a line of text")
    return text


def nothing(text: str) -> None:
    if text:
        raise ValueError("not an acknowledgement")


def name_bits(word: int, names: Mapping[int, str]) -> str:
    return ", ".join(names.get(bit, f"bit {bit}") for bit in range(word.bit_length()) if word >> bit & 1)
