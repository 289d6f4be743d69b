"""The hook by which a result shows itself in Jupyter."""

from importlib import import_module


class Displayed:
    def _repr_html_(self) -> str:
        # By name, since the views lie above every result that they show.
        return str(import_module("labctl.views.notebook").html(self))
