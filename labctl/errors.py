"""The error that users see, as one line and without a traceback."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

# More than any table of settings has keys. Only a user's own names, as of masks, can be this many.
MAX_LISTED_NAMES = 60
# torch reports a failed allocation as a RuntimeError, with these words on the CPU and on a GPU.
ALLOCATION_FAILURES = ("can't allocate memory", "not enough memory", "out of memory", "bad_alloc")


class LabctlError(Exception):
    """Something the user can mend. The message names the cause and, where known, the remedy."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Returns a sentence to append to a message, with its leading space.

    It offers the names in `known` that resemble `word`, or else lists them. It is empty if there are none.
    """
    choices = {choice.lower(): choice for choice in sorted(known)}
    if near := get_close_matches(word.lower(), choices, n=4):
        return f" Did you mean {' or '.join(choices[match] for match in near)}?"
    if not choices:
        return ""
    listed = ", ".join(list(choices.values())[:MAX_LISTED_NAMES])
    if len(choices) > MAX_LISTED_NAMES:
        listed += f" and {len(choices) - MAX_LISTED_NAMES:,} more"
    return f" Known: {listed}."


@contextmanager
def reporting_memory(remedy: str) -> Iterator[None]:
    """Turns a failed allocation, by Python, NumPy or torch, into a `LabctlError` that ends with `remedy`."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError) or any(words in str(error) for words in ALLOCATION_FAILURES):
            raise LabctlError(f"There is not enough memory. {remedy}") from error
        raise
