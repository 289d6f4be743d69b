"""Train diffractive optical neural networks, run them on an optical table, and measure the gap."""

import os

import lazy_loader

from labctl.displayed import Displayed

# torch's threads would otherwise spin after each operation, on the cores that the fused kernel needs.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

# `__init__.pyi` lists the names, so that the command starts without numpy or torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def _html(result: Displayed) -> str:
    from labctl.views.notebook import html

    return html(result)


Displayed.render = staticmethod(_html)
