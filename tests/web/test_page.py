"""The page in Chromium, over a real service."""

import re

import pytest
from playwright.sync_api import expect

import labctl
from labctl.devices.protocols import DeviceError
from labctl.service.hosting import serve_bench
from labctl_drivers.sim.devices import SimCamera
from tests.campaign.rig import campaign_file, store_masks
from tests.cli.small_tables import train_briefly

PIXELS = "document.getElementById('frame').getContext('2d').getImageData(0, 0, 48, 48).data"
MEAN_SHADE = f"{PIXELS}.filter((_, i) => i % 4 == 1).reduce((sum, shade) => sum + shade) / 48 ** 2"


def until(page, expression):
    """The page's own policy forbids the eval that Playwright would poll with."""
    for _ in range(600):
        if page.evaluate(expression):
            return
        page.wait_for_timeout(50)
    pytest.fail(expression)


def test_a_mask_is_seen_with_its_detectors_and_the_class_that_the_model_gives(page, config, aligning):
    (name,) = store_masks(config, 1)
    expected = labctl.load_mask(name).readings["validation"][0].argmax()
    expect(page.locator("#trouble")).to_contain_text("labctl serve")
    # With no service running, it finds the one that the command starts for itself.
    with aligning(mask=name):
        expect(page.locator("#label")).to_contain_text(name)
        expect(page.locator("#bars .winner")).to_have_text(str(expected))
        expect(page.locator("#detectors polygon")).to_have_count(10)
        expect(page.locator("#panels img")).to_have_count(4)
        expect(page.locator("#holder")).to_contain_text("Held by")
        expect(page.locator("#simulated")).to_be_visible()
        expect(page.locator("#saturation")).to_be_hidden()
        page.select_option("#quantity", "winner")
        expect(page.locator("#unit")).to_have_text(f"% on {expected}")

    # The last frame stays, and can still be looked into.
    linear = page.evaluate(MEAN_SHADE)
    page.check("#log")
    until(page, f"{MEAN_SHADE} > {1.5 * linear}")
    page.locator("#zoom").fill("2")
    expect(page.locator("#frame")).to_have_attribute("width", "12")
    expect(page.locator("#overlay")).to_have_attribute("viewBox", "17.5 17.5 12 12")
    page.set_viewport_size({"width": 360, "height": 740})
    until(page, "document.documentElement.scrollWidth <= 360")


def test_it_goes_on_after_a_restart_and_shows_saturation_and_a_failed_device(
    page, config, aligning, monkeypatch
):
    with serve_bench(config), aligning("spot", exposure_s=0.1):
        expect(page.locator("#saturation")).to_contain_text("Saturated")
    expect(page.locator("#trouble")).to_be_visible()
    with serve_bench(config):
        with aligning("spot"):
            expect(page.locator("#trouble")).to_be_hidden()
            expect(page.locator("#saturation")).to_be_hidden()
            expect(page.locator("#figure")).to_have_text(re.compile(r"^\d+\.\d$"))

        def unplugged(camera):
            raise DeviceError("the <b>cable</b> is out")

        with monkeypatch.context() as patch:
            patch.setattr(SimCamera, "capture", unplugged)
            with pytest.raises(DeviceError):
                next(labctl.align(config))
        expect(page.locator("#devices .fault")).to_contain_text(["the <b>cable</b> is out"])
        expect(page.locator("#holder")).to_have_text("Nobody holds the bench")

        labctl.calibrate(config, ["camera"])
        expect(page.locator("#devices .fault")).to_have_count(0)
        expect(page.locator("#steps")).to_contain_text(re.compile(r"camera\d+ s.*→"))


def test_a_campaign_fills_the_plot_and_its_name_stays_text(page, config, tmp_path):
    masks, name = store_masks(config), "<img src=x onerror=alert(1)>"
    labctl.measure(masks[0], config, images=10)
    expect(page.locator("#gaps .point")).to_have_count(1)
    labctl.run_campaign(campaign_file(tmp_path, mask=masks), name=name)
    expect(page.locator("#campaigns")).to_contain_text(f"{name} (simulated)finished3 of 3")
    expect(page.locator("#gaps .point")).to_have_count(4)
    page.select_option("#plotted", name)
    expect(page.locator("#gaps .point")).to_have_count(3)
    expect(page.locator("#masks td:first-child")).to_have_text(masks[::-1])
    expect(page.locator("#legend")).to_have_text("table (simulated), demo, corrections: none")


def test_other_heads_have_a_bar_for_each_class_and_answer_as_the_model_does(page, config, aligning):
    for head, detectors in (("differential", 20), ("linear", 64)):
        train_briefly(head, config, head=head)
        mask = labctl.load_mask(head)
        labels = mask.held_out.validation.labels
        expected = labels[mask.head.classify(mask.readings["validation"]) == labels][0]
        with aligning(mask=head):
            expect(page.locator("#bars-title")).to_contain_text(f"{head} head")
            expect(page.locator("#detectors polygon")).to_have_count(detectors)
            expect(page.locator("#bars > div")).to_have_count(10)
            expect(page.locator("#bars .winner")).to_have_text(str(expected))
            expect(page.locator("#unit")).to_have_text(f"lead of the right class ({expected})")
            page.select_option("#quantity", "winner")
            expect(page.locator("#unit")).to_have_text(f"lead of class {expected}")
    expect(page.locator("#masks")).to_contain_text("linear head650")

    train_briefly("twice", config, passes=2)
    with aligning(mask="twice"):
        expect(page.locator("#scene-note")).to_contain_text("pass 1 of 2")
        expect(page.locator("#detectors polygon")).to_have_count(0)
        expect(page.locator("#bars > div")).to_have_count(0)
        expect(page.locator("#planes tr").last).to_have_text("outputcamera40 x 40 of 36 µm")
