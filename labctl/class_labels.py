"""Labels for classes where there is no room for their names. No two classes ever get the same label."""

import unicodedata
from collections.abc import Sequence

# In columns of a terminal, where a Chinese or Japanese character takes two.
SHORT_LABEL_WIDTH = 3


def text_width(text: str) -> int:
    """Returns the width of a line of text, in columns of a terminal."""
    width = 0
    for character in text:
        if not unicodedata.combining(character):
            width += 2 if unicodedata.east_asian_width(character) in "WF" else 1
    return width


def short_labels(class_names: Sequence[str]) -> list[str]:
    """Returns the names if all of them are short, and otherwise the classes' numbers, from 0."""
    if all(text_width(name) <= SHORT_LABEL_WIDTH for name in class_names):
        return list(class_names)
    return [str(label) for label in range(len(class_names))]


def keyed_names(class_names: Sequence[str]) -> list[str]:
    """Returns each class's name, after its number if `short_labels` gives it one."""
    keyed = []
    for label, name in zip(short_labels(class_names), class_names, strict=True):
        keyed.append(name if label == name else f"{label}: {name}")
    return keyed
