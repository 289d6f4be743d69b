"""A PC that sleeps or blanks its screens takes the masks off a display-driven SLM."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger("labctl")


@contextmanager
def keep_awake() -> Iterator[None]:
    """Keeps the PC and its screens on for the length of a `with` block, or logs that it cannot."""
    from wakepy import keep

    with keep.presenting(on_fail="pass") as mode:
        if not mode.active:
            log.warning(
                "This PC cannot be kept awake from here. Turn off sleep and screen blanking yourself."
            )
        yield
