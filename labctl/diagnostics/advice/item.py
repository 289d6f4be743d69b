"""One piece of advice, and how the places that share a fault are put into one sentence."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum


class Harm(IntEnum):
    """What a fault does to a mask that was trained in the model. The lower it is, the more that matters."""

    # The twin has not learned it, so not even an adapted mask makes up for it.
    IS_UNKNOWN = 0
    # Only a mask that is adapted to the table makes up for it.
    CHANGES_THE_LIGHT = 1
    ADDS_NOISE = 2
    # labctl makes up for nearly all of it, for every mask.
    IS_CORRECTED = 3


@dataclass(frozen=True)
class Advice:
    """What is wrong and what to do, as `text`. `excess` is the fault's size over its tolerance."""

    harm: Harm
    excess: float
    text: str


@dataclass(frozen=True)
class Observation:
    """A fault's size at one place, and the clause that states it, such as "layer 2 is turned by 1°"."""

    size: float
    clause: str


def advice_on(
    seen: Sequence[Observation], tolerance: float, harm: Harm, action: str, opening: str = ""
) -> list[Advice]:
    """Returns one piece of advice on all that exceeds `tolerance`, or none. A size of NaN never does.

    Args:
        seen: The fault at each place. The worst is named first.
        tolerance: The largest size that a good table has.
        harm: What the fault does.
        action: The sentences that say what to do.
        opening: The words that all the clauses follow, if they are no sentences by themselves.
    """
    beyond = [each for each in seen if each.size > tolerance]
    if not beyond:
        return []
    beyond.sort(key=lambda each: -each.size)
    *others, last = [each.clause for each in beyond]
    sentence = last
    if others:
        joint = " and" if opening else ", and"
        sentence = f"{', '.join(others)}{joint} {last}"
    sentence = f"{opening} {sentence}".lstrip()
    return [Advice(harm, beyond[0].size / tolerance, f"{sentence[0].upper()}{sentence[1:]}. {action}")]


def plane_called(number: int) -> str:
    """Returns "the input" for plane 0, and otherwise a name such as "layer 2"."""
    return f"layer {number}" if number else "the input"


def rounded(value: float) -> str:
    """Returns a number to two significant digits, without an exponent."""
    return f"{float(f'{value:.2g}'):g}"
