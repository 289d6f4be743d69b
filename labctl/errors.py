"""The error that users see, as one line and without a traceback."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches

# More than any table of settings has keys. Only a user's own names, as of masks, can be this many.
MAX_LISTED_NAMES = 60
# torch reports a failed allocation as a RuntimeError, with these words on the CPU and on a GPU.
ALLOCATION_FAILURES = ("can't allocate memory", "not enough memory", "out of memory", "bad_alloc")


class LabctlError(Exception):
    """Something the user can mend. The message names the cause and, where known, the remedy."""


def require_known_format(source: object, version: int, newest: int) -> None:
    """Raises `LabctlError`, naming `source`, if its format's `version` is later than the `newest` known."""
    if version > newest:
        raise LabctlError(f"{source} was written by a newer labctl. Upgrade labctl to open it.")


def one_line(error: BaseException) -> str:
    """Returns the message of `error` on one line, with its type if it is not one of labctl's own."""
    text = str(error) if isinstance(error, LabctlError) else f"{type(error).__name__}: {error}"
    return " ".join(text.split())


def listed(names: Sequence[str], most: int) -> str:
    """Returns the first `most` of `names` with commas between them, and how many more there are."""
    text = ", ".join(names[:most])
    return f"{text} and {len(names) - most:,} more" if len(names) > most else text


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Returns a sentence to append to a message, with its leading space.

    It offers the names in `known` that resemble `word`, or else lists them. It is empty if there are none.
    """
    choices = {choice.lower(): choice for choice in sorted(known)}
    if near := get_close_matches(word.lower(), choices, n=4):
        return f" Did you mean {' or '.join(choices[match] for match in near)}?"
    if not choices:
        return ""
    return f" Known: {listed(list(choices.values()), MAX_LISTED_NAMES)}."


@contextmanager
def reporting_memory(remedy: str) -> Iterator[None]:
    """Turns a failed allocation, by Python, NumPy or torch, into a `LabctlError` that ends with `remedy`."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError) or any(words in str(error) for words in ALLOCATION_FAILURES):
            raise LabctlError(f"There is not enough memory. {remedy}") from error
        raise
