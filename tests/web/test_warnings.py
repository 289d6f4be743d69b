"""What the page must never hide or confuse, in Chromium."""

import re
from dataclasses import replace

import pytest
from playwright.sync_api import expect

import labctl
from labctl.devices.protocols import InterlockTripped
from labctl.service.hosting import serve_bench
from labctl.store.masks import save_mask
from labctl.store.measurements import save_measurement
from labctl_drivers.sim.devices import SimShutter
from tests.measuring.records import record
from tests.measuring.tables import NOISY_CAMERA, mask_for, small_bench
from tests.web.test_page import until

GREEN = "rgb(105, 240, 138)"
RED = "rgb(255, 135, 135)"
DIMMED = "0.4"
LONG_NAME = "光学実験室の長い台" * 6 + "W" * 40


@pytest.fixture
def config(tmp_path):
    simulation = {"camera": NOISY_CAMERA, "light": {"photons_per_pixel_s": 2e5}}
    return small_bench(tmp_path, name="光学台" + "W" * 45, simulation=simulation)


def test_a_full_screen_shows_every_warning_and_a_reload_shows_an_old_frame_as_old(
    page, config, aligning, monkeypatch
):
    warnings = page.locator("#meter:fullscreen #warnings")
    figure = page.locator("#figure")

    def tripped(shutter):
        raise InterlockTripped("The door is open.")

    page.click("#fill-screen")
    with serve_bench(config):
        with aligning("spot"):
            expect(figure).to_have_text(re.compile(r"\d"))
            expect(figure).to_have_css("color", GREEN)
            expect(warnings).to_be_empty()
        with aligning("spot", exposure_s=0.1):
            expect(warnings.get_by_text("Saturated")).to_be_in_viewport()
            expect(figure).not_to_have_css("color", GREEN)
        monkeypatch.setattr(SimShutter, "check", tripped)
        expect(warnings.get_by_text(re.compile("Latched dark.*The door is open"))).to_be_in_viewport()
    expect(warnings.get_by_text("labctl serve")).to_be_in_viewport()
    expect(figure).not_to_have_css("color", GREEN)

    page.reload()
    expect(page.locator("#frame-age")).to_have_text(re.compile(r"Not live: this frame is \d+ s old"))
    expect(page.locator("#saturation")).to_be_visible()
    expect(page.locator("#bars > div")).to_have_count(10)
    for part in ("#frame", "#bars", "#saturation", "#figure", "#histogram"):
        expect(page.locator(part)).to_have_css("opacity", DIMMED)


def test_aligning_names_the_right_class_and_gives_the_advice_whatever_the_names_are(
    page, config, aligning, monkeypatch
):
    advice = "Move <i>layer 2</i> by 0.4 mm to the left."
    monkeypatch.setattr("labctl.web.calibration.table_advice", lambda config, calibration: (advice,))
    calibrated = labctl.calibrate(config, ["camera"])
    # No service runs now.
    page.reload()
    expect(page.locator("#trouble")).to_be_visible()
    expect(page.locator("#calibration")).to_contain_text(calibrated.calibration.id)
    expect(page.locator("#advice:visible li")).to_have_text([advice])

    mask = mask_for(config.geometry())
    readings = mask.readings["validation"][0]
    brightest = readings.argmax()
    right = readings.argmin()
    # Every label is the dimmest detector, so the table gets the first image wrong.
    validation = replace(mask.held_out.validation, labels=mask.readings["validation"].argmin(axis=1))
    names = tuple(f"{LONG_NAME} <b>{number}</b>" for number in range(10))
    save_mask(replace(mask, held_out=replace(mask.held_out, validation=validation, class_names=names)))
    save_measurement(record(bench=LONG_NAME, dataset=LONG_NAME, corrections="response"))
    with aligning(mask=mask.name):
        unit = f"% on the right detector ({names[right]}), but {names[brightest]} wins"
        expect(page.locator("#unit")).to_have_text(unit)
        assert abs(float(page.inner_text("#figure")) - 100 * readings[right] / readings.sum()) < 1.5
        expect(page.locator("#figure")).to_have_css("color", RED)
        expect(page.locator("#bars i").nth(brightest)).to_have_css("background-color", RED)
        expect(page.locator("#bars i").nth(right)).to_have_css("background-color", GREEN)
        expect(page.locator("#detectors text.right")).to_have_text(str(right))
        expect(page.locator("#aligning-advice:visible li")).to_have_text([advice])
        expect(page.locator("#bars span")).to_have_text(list("0123456789"))
        expect(page.locator("#class-key span").last).to_have_text(f"9 {names[9]}")

    expect(page.locator("#legend")).to_contain_text(LONG_NAME)
    column = page.locator("#measurements th").all_inner_texts().index("Corrections")
    expect(page.locator("#measurements td").nth(column)).to_have_text("response")
    expect(page.locator("#bench")).to_have_text(config.name)
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 740})
        until(page, f"document.documentElement.scrollWidth <= {width}")
