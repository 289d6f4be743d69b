"""Users' names in figures: never taken for mathematics, never drawn as empty boxes, and never too wide."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

from labctl.class_labels import text_width

OWN_FAMILY = "DejaVu Sans"
# A font whose file has one of these in its name is tried first, since it goes with labctl's own.
PLAIN_FONT_WORDS = ("sans", "goth", "meiryo", "msyh", "malgun", "arial")


def legible(text: str) -> str:
    """Returns `text` with any character that no font on this PC has written as its code, such as [732B]."""
    characters = []
    for character in text:
        is_drawable = character == "\n" or _family_with(character) is not None
        characters.append(character if is_drawable else f"[{ord(character):04X}]")
    return "".join(characters)


def missing_font_note(names: Iterable[str]) -> str:
    """Returns a sentence for the user if a character of these names cannot be drawn, and otherwise ""."""
    if all(legible(name) == name for name in names):
        return ""
    return (
        "No font on this PC has all the characters of these names, so the figures give such a character as "
        "its code, as in [732B]. Install a font that has them, such as Noto Sans CJK."
    )


def make_legible(figure: Figure) -> None:
    """Makes every text of a figure plain, and gives it the installed fonts that its characters need."""
    for label in figure.findobj(Text):
        label.set_parse_math(False)
        if not label.get_text().isascii():
            label.set_text(legible(label.get_text()))
            families = {_family_with(character) for character in label.get_text()} - {OWN_FAMILY}
            label.set_fontfamily([OWN_FAMILY, *sorted(filter(None, families))])


def wrapped(text: str, width: int) -> str:
    """Returns `text` in lines of at most `width` letters, broken at spaces where it has any."""
    lines = []
    for paragraph in legible(text).split("\n"):
        while text_width(paragraph) > width:
            line = _start_within(paragraph, width + 1).rpartition(" ")[0] or _start_within(paragraph, width)
            lines.append(line)
            paragraph = paragraph[len(line) :].lstrip(" ")
        lines.append(paragraph)
    return "\n".join(lines)


def shortened(text: str, width: int) -> str:
    """Returns `text` as one line of at most `width` letters. Its middle goes, as names differ at an end."""
    text = legible(text.replace("\n", " "))
    if text_width(text) <= width:
        return text
    half = (width - 1) // 2
    return f"{_start_within(text, half)}…{_start_within(text[::-1], half)[::-1]}"


def _start_within(text: str, width: int) -> str:
    start = text[:width]
    while len(start) > 1 and text_width(start) > width:
        start = start[:-1]
    return start


@cache
def _family_with(character: str) -> str | None:
    """Returns the name of a font that has the character, or None if this PC has none."""
    if font_manager.get_font(font_manager.findfont(OWN_FAMILY)).get_char_index(ord(character)):
        return OWN_FAMILY
    for path in _installed_fonts():
        font = FT2Font(path)
        if font.get_char_index(ord(character)):
            # matplotlib's own list of fonts is as old as its first run.
            font_manager.fontManager.addfont(path)
            return font.family_name
    return None


@cache
def _installed_fonts() -> list[str]:
    """Returns the file of each font that matplotlib can draw with, the plainest first."""
    fonts = []
    for path in sorted(font_manager.findSystemFonts(), key=_preference):
        # A font may be damaged, or hold coloured pictures in place of outlines.
        with suppress(OSError, RuntimeError):
            font = FT2Font(path)
            # This one has a box for every character.
            is_last_resort = "lastresort" in font.family_name.replace(" ", "").lower()
            if font.scalable and not font.num_fixed_sizes and not is_last_resort:
                fonts.append(path)
    return fonts


def _preference(path: str) -> tuple[bool, str]:
    name = Path(path).name.lower()
    return not any(word in name for word in PLAIN_FONT_WORDS), name
