"""Every import path and name that the manual of 0.1.0 gives."""

from importlib import import_module

import pytest

NAMES = {
    "labctl": (
        "train load_dataset geometry_for Geometry list_masks load_mask import_mask export_mask deploy "
        "measure list_measurements load_measurement calibrate adapt predict explain check_drift "
        "plan_campaign run_campaign resume_campaign campaign_status report_campaign export_campaign "
        "load_bench doctor focus align connect observe progress_bar LabctlError Network roughness "
        "block_variance two_pi_step save_network demo"
    ),
    "labctl.api.exchange": "import_mask export_mask",
    "labctl.devices.control": "Pattern Frame BenchControl",
    "labctl.devices.protocols": "DeviceError DeviceSetup InterlockTripped DisplayChanged Slm Camera Shutter",
    "labctl.devices.bench_file": "load_bench",
    "labctl.service.connection": "connect observe",
    "labctl.settings": "Settings",
    "labctl.testing": "ShutterContract",
    "labctl.testing.fixtures": "sim_bench sim_bench_file",
    "labctl_drivers.links.link": "Framing Link SerialOptions",
    "labctl_drivers.links.replies": "flag",
}


@pytest.mark.parametrize("path", NAMES)
def test_it_is_still_there(path):
    assert set(NAMES[path].split()) <= set(dir(import_module(path)))
