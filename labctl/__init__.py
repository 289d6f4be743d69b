"""Train diffractive optical neural networks, run them on an optical table, and measure the gap."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from labctl.errors import LabctlError as LabctlError
from labctl.version import __version__ as __version__

if TYPE_CHECKING:
    from labctl.analysis.export import export_campaign as export_campaign
    from labctl.analysis.report import report_campaign as report_campaign
    from labctl.api.adapting import adapt as adapt
    from labctl.api.adapting import explain as explain
    from labctl.api.adapting import predict as predict
    from labctl.api.aligning import align as align
    from labctl.api.calibrating import calibrate as calibrate
    from labctl.api.calibrating import check_drift as check_drift
    from labctl.api.demo import demo as demo
    from labctl.api.exchange import export_mask as export_mask
    from labctl.api.exchange import import_mask as import_mask
    from labctl.api.measuring import deploy as deploy
    from labctl.api.measuring import measure as measure
    from labctl.api.table import doctor as doctor
    from labctl.api.table import focus as focus
    from labctl.api.training import geometry_for as geometry_for
    from labctl.api.training import save_network as save_network
    from labctl.api.training import train as train
    from labctl.campaign.runner import plan_campaign as plan_campaign
    from labctl.campaign.runner import resume_campaign as resume_campaign
    from labctl.campaign.runner import run_campaign as run_campaign
    from labctl.campaign.status import campaign_status as campaign_status
    from labctl.devices.bench_file import load_bench as load_bench
    from labctl.learning.blocks import block_variance as block_variance
    from labctl.learning.datasets import load_dataset as load_dataset
    from labctl.learning.network import Network as Network
    from labctl.learning.roughness import roughness as roughness
    from labctl.learning.two_pi import two_pi_step as two_pi_step
    from labctl.optics.geometry import Geometry as Geometry
    from labctl.progress import progress_bar as progress_bar
    from labctl.service.connection import connect as connect
    from labctl.service.connection import observe as observe
    from labctl.store.catalogue import list_masks as list_masks
    from labctl.store.masks import load_mask as load_mask
    from labctl.store.measurements import list_measurements as list_measurements
    from labctl.store.measurements import load_measurement as load_measurement

# Imported on first use, so that the command starts without numpy or torch.
_MODULES = {
    "adapt": "api.adapting",
    "explain": "api.adapting",
    "predict": "api.adapting",
    "calibrate": "api.calibrating",
    "check_drift": "api.calibrating",
    "demo": "api.demo",
    "export_mask": "api.exchange",
    "import_mask": "api.exchange",
    "deploy": "api.measuring",
    "measure": "api.measuring",
    "geometry_for": "api.training",
    "train": "api.training",
    "export_campaign": "analysis.export",
    "report_campaign": "analysis.report",
    "plan_campaign": "campaign.runner",
    "resume_campaign": "campaign.runner",
    "run_campaign": "campaign.runner",
    "campaign_status": "campaign.status",
    "load_bench": "devices.bench_file",
    "block_variance": "learning.blocks",
    "load_dataset": "learning.datasets",
    "Network": "learning.network",
    "roughness": "learning.roughness",
    "two_pi_step": "learning.two_pi",
    "Geometry": "optics.geometry",
    "connect": "service.connection",
    "list_masks": "store.catalogue",
    "load_mask": "store.masks",
    "align": "api.aligning",
    "doctor": "api.table",
    "focus": "api.table",
    "progress_bar": "progress",
    "observe": "service.connection",
    "list_measurements": "store.measurements",
    "load_measurement": "store.measurements",
    "save_network": "api.training",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'labctl' has no attribute {name!r}")
    return getattr(import_module(f"labctl.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return ["LabctlError", "__version__", *_MODULES]
