"""What to write beside each detector in a picture."""

from collections.abc import Sequence


def detector_names(head: str, class_names: Sequence[str], detectors: int) -> list[str]:
    """Returns a name for each of the `detectors` of a kind of head. A bin has no class, so it gets ""."""
    if head == "linear":
        return [""] * detectors
    if head == "differential":
        return [f"{name}{sign}" for sign in "+−" for name in class_names]
    return list(class_names)
