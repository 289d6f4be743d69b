"""The live page, for a script or a notebook."""

from contextlib import AbstractContextManager

from labctl.devices.choice import BenchName, watched_bench
from labctl.web.app import serve_page


def serve_ui(bench: BenchName = None, port: int = 0) -> AbstractContextManager[str]:
    """Serves the page of `labctl ui` for the length of a `with` block, which is given its address.

    Args:
        bench: A preset's name, a bench file or its settings. None is the chosen bench, or else the one real
            bench that is being served.
        port: The port on loopback. 0 takes a free one.

    Raises:
        LabctlError: The port is in use, or the bench file cannot be read.
    """
    return serve_page(watched_bench(bench), port)
