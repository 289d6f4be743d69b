"""The error that users see, as one line and without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class LabctlError(Exception):
    """Something the user can mend. The message names the cause and, where known, the remedy."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence to append to a message, with its leading space: near matches, or else some choices."""
    choices = {choice.lower(): choice for choice in sorted(known)}
    if near := get_close_matches(word.lower(), choices, n=4):
        return f" Did you mean {' or '.join(choices[match] for match in near)}?"
    if not choices:
        return ""
    return f" Known: {', '.join(list(choices.values())[:16])}{', ...' * (len(choices) > 16)}."
