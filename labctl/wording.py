"""Counts and sizes as messages give them."""

# A message names this many things of a kind, and counts the rest.
MOST_NAMED = 8


def counted(count: int, noun: str) -> str:
    """Returns a count with its noun, such as "1 mask" or "1,200 masks"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def file_size(size_bytes: int) -> str:
    """Returns a size in decimal units, such as "3.2 MB"."""
    for unit, factor in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size_bytes >= factor:
            return f"{size_bytes / factor:,.1f} {unit}"
    return counted(size_bytes, "byte")
