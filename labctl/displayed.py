"""The hook by which a result shows itself in Jupyter."""

from collections.abc import Callable
from typing import ClassVar


class Displayed:
    """A result that Jupyter shows as tables and pictures.

    The views lie above every result that they show, so the `labctl` package sets `render`.
    """

    render: ClassVar[Callable[["Displayed"], str]]

    def _repr_html_(self) -> str:
        return Displayed.render(self)
