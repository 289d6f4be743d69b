"""The page in Chromium: the frames that it shows a second, and how much it slows a measurement.

    PYTHONPATH=. python benchmarks/live_view.py

The service, the page's server, the browser and the measuring client all share this PC.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

from playwright.sync_api import sync_playwright

import labctl
from labctl.devices.control import Pattern
from tests.measuring.tables import mask_for

ROUNDS, SECONDS = 5, 5
COUNT_DRAWS = """
const put = CanvasRenderingContext2D.prototype.putImageData;
window.draws = 0;
CanvasRenderingContext2D.prototype.putImageData = function (...all) { window.draws++; put.apply(this, all); };
"""
# The devices of transport.py: 17 ms of settling, and a sensor of 1024 x 1024.
TIMED_TABLE = """
wavelength_nm = 532
neurons = [200, 200]
neuron_pitch_um = 8
distances_mm = [10, 10]
input = { slm = "input" }
layers = [{ slm = "panel" }]
slms.input = { driver = "benchmarks.transport:Slm", shape_px = [200, 200], pitch_um = 8, settle_ms = 17 }
slms.panel = { driver = "benchmarks.transport:Slm", shape_px = [1080, 1920], pitch_um = 8, settle_ms = 17 }
camera.driver = "benchmarks.transport:Camera"
camera.options = { takes_time = true }
camera.registration = { centre_px = [511.5, 511.5], pixels_per_neuron = 4 }
"""


@contextmanager
def running(*arguments):
    """Yields the first line that the command prints."""
    with subprocess.Popen([sys.executable, "-m", "labctl", *arguments], stdout=subprocess.PIPE) as process:
        try:
            yield process.stdout.readline().decode()
        finally:
            process.terminate()


def drawn_per_s(page, work):
    """And how long the work took."""
    before, started_s = page.evaluate("draws"), time.perf_counter()
    work()
    taken_s = time.perf_counter() - started_s
    return (page.evaluate("draws") - before) / taken_s, taken_s


def compare(page, address, title, work):
    """With the page closed and open, in turn."""
    closed, opened = [], []
    for _ in range(ROUNDS):
        for url, results in (("about:blank", closed), (address, opened)):
            page.goto(url)
            time.sleep(1.5)
            results.append(drawn_per_s(page, work))
    ratios = sorted(with_page[1] / without[1] - 1 for with_page, without in zip(opened, closed, strict=True))
    rate = median(rate for rate, _ in opened)
    print(
        f"| {title} | {rate:.1f} | {median(ratios):.1%} ({ratios[0]:.1%} to {ratios[-1]:.1%}) |", flush=True
    )


def main(folder):
    (timed := folder / "timed.toml").write_text(TIMED_TABLE)
    print("| While | Frames/s on the page | Slower by |\n|---|---|---|")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.add_init_script(COUNT_DRAWS)
        for name in (str(timed), "sim"):
            with ExitStack() as stack:
                stack.enter_context(running("serve", "--bench", name))
                line = stack.enter_context(running("ui", "--bench", name, "--port", "0", "--no-browser"))
                address = next(word for word in line.split() if word.startswith("http"))
                with labctl.connect(name) as bench:
                    if name == "sim":
                        mask = mask_for(labctl.Geometry(), 400)
                        compare(page, address, "measuring on `sim`", lambda m=mask: labctl.measure(m, bench))
                    else:
                        image = labctl.load_dataset("demo").test.images[0]
                        batch, regions = [Pattern("input", image)] * 200, labctl.Geometry().detectors

                        def work(bench=bench, batch=batch, regions=regions):
                            list(bench.acquire(batch, 0.002, regions=regions))

                        compare(page, address, "measuring with devices that take real time", work)
                with subprocess.Popen(
                    [sys.executable, "-m", "labctl", "align", "--bench", name, "--seconds", str(SECONDS + 4)]
                ):
                    time.sleep(3)
                    rate, _ = drawn_per_s(page, lambda: time.sleep(SECONDS))
                print(f"| aligning on `{Path(name).stem}` | {rate:.1f} | |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ |= {"LABCTL_HOME": home, "WAKEPY_FAKE_SUCCESS": "1"}
        main(Path(home))
