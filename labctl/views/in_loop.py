"""What adapting with the bench in the loop came to, in words."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from labctl.api.adapting import InLoopCheck


def in_loop_lines(check: "InLoopCheck | None") -> dict[str, str]:
    """Returns the named values that say what the loop changed and how the camera judged it, if it ran."""
    if check is None:
        return {}
    right = f"{check.accuracy_after:.1%} of {check.images:,} held-back training images right"
    if check.changed == "nothing":
        return {"In the loop": "no change clearly helped, so none was kept", "The camera got": right}
    return {
        "In the loop": f"the {check.changed} was fitted to the camera's readings",
        "The camera got": f"{right}, and {check.accuracy_before:.1%} before",
    }
