"""The course that every deletion takes: it is worked out, shown, confirmed, checked again and then made."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from labctl.errors import LabctlError
from labctl.store.catalogue import workspace_lock


@dataclass(frozen=True)
class Deletion:
    """What a deletion takes away, and what that means for the rest of the workspace.

    Attributes:
        items: A phrase for each thing that goes. It is empty if there is nothing to delete.
        consequences: A sentence for each kind of thing that depends on them, or that stays.
        freed_bytes: The size of the files that go.
        done: Whether they have been deleted.
    """

    items: tuple[str, ...]
    consequences: tuple[str, ...] = ()
    freed_bytes: int = 0
    done: bool = False


# It is shown a deletion that has not been made yet, and answers whether to make it.
Confirm = Callable[[Deletion], bool] | None


@dataclass(frozen=True)
class PlannedDeletion:
    """A deletion, the function that makes it, and a value that differs if other things would go."""

    deletion: Deletion
    make: Callable[[], None]
    identity: object


def carry_out(plan: Callable[[], PlannedDeletion], confirm: Confirm) -> Deletion:
    """Makes the deletion that `plan` works out, unless `confirm` declines it.

    Nothing is locked while the user thinks, so the plan is worked out again afterwards.

    Raises:
        LabctlError: `plan` refuses, or the answer was given for other things than would go now.
    """
    shown = None
    if confirm is not None:
        shown = plan()
        if not shown.deletion.items or not confirm(shown.deletion):
            return shown.deletion
    with workspace_lock():
        planned = plan()
        if shown is not None and shown.identity != planned.identity:
            raise LabctlError("The workspace changed meanwhile, so nothing was deleted. Run this again.")
        planned.make()
    return replace(planned.deletion, done=bool(planned.deletion.items))
