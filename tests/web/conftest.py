import os
import shutil
import threading
from contextlib import ExitStack, closing, contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

import labctl
from labctl.web.app import serve_page
from tests.measuring.tables import NOISY_CAMERA, small_bench

expect.set_options(timeout=30_000)


@pytest.fixture
def config(tmp_path):
    return small_bench(tmp_path, simulation={"camera": NOISY_CAMERA, "light": {"photons_per_pixel_s": 2e5}})


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def address(config, stack):
    return stack.enter_context(serve_page(config))


@pytest.fixture
def page(address):
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium")
    if not chromium:
        pytest.skip("install chromium, or set CHROMIUM to such a browser")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        page, faults = browser.new_page(), []
        page.on("pageerror", faults.append)
        page.on("request", lambda sent: sent.url.startswith((address, "data:")) or faults.append(sent.url))
        page.goto(address)
        yield page
    assert not faults


@pytest.fixture
def aligning(config):
    """Streams frames from another thread, for the length of a `with`."""

    @contextmanager
    def stream(*arguments, **options):
        def work():
            with closing(labctl.align(config, *arguments, **options)) as frames:
                while next(frames) and not stop.is_set():
                    pass

        stop, thread = threading.Event(), threading.Thread(target=work)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    return stream
