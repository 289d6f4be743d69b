"""Setting a camera up through its GenICam features, whichever library reaches them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import Field, NonNegativeInt, PositiveInt

from labctl.devices.protocols import DeviceError
from labctl.errors import did_you_mean
from labctl_drivers.counts import CameraOptions
from labctl_drivers.libraries import reporting

FeatureValue = bool | int | float | str

# Best first. Mono16 comes last because it does not tell the sensor's depth.
FORMAT_BITS = {
    "Mono14": 14,
    "Mono12": 12,
    "Mono12p": 12,
    "Mono12Packed": 12,
    "Mono10": 10,
    "Mono10p": 10,
    "Mono10Packed": 10,
    "Mono8": 8,
    "Mono16": 16,
}
# Counts follow the light only with these. A camera that has the feature must accept the value.
MANUAL: dict[str, FeatureValue] = {"ExposureAuto": "Off", "GainAuto": "Off", "ExposureMode": "Timed"}
# A camera keeps what its last user set. These are put back wherever they can be written.
NEUTRAL: dict[str, FeatureValue] = {
    "AcquisitionMode": "Continuous",
    "AcquisitionFrameRateEnable": False,
    "BinningHorizontal": 1,
    "BinningVertical": 1,
    "DecimationHorizontal": 1,
    "DecimationVertical": 1,
    "CenterX": False,
    "CenterY": False,
    "ReverseX": False,
    "ReverseY": False,
    "Gamma": 1.0,
    "GammaEnable": False,
    "LUTEnable": False,
}
SOFTWARE_TRIGGER = {"TriggerSelector": "FrameStart", "TriggerSource": "Software", "TriggerMode": "On"}
RECORDED = ("DeviceFirmwareVersion", "PixelFormat", "Gain", "GainRaw", "BlackLevel")


class NodeOptions(CameraOptions):
    """The options that the drivers `basler` and `genicam` share."""

    serial: str | None = None
    pixel_format: str | None = None
    # Top, left, height, width. The default is the whole sensor.
    region_px: tuple[NonNegativeInt, NonNegativeInt, PositiveInt, PositiveInt] | None = None
    # Further features by name, set in the order given.
    features: dict[str, FeatureValue] = Field(default_factory=dict)


@dataclass(frozen=True)
class CameraNodes:
    """A camera's features by name. Using a feature that the camera lacks raises `DeviceError`.

    Attributes:
        find: Returns the library's node for a name, or None for an unknown name.
        is_available: Returns whether a node can be used at present.
        is_writable: Returns whether a node can be set at present.
        spell: Turns an attribute's name, such as "value", into the library's spelling.
    """

    find: Callable[[str], Any]
    is_available: Callable[[Any], bool]
    is_writable: Callable[[Any], bool]
    spell: Callable[[str], str]

    def has(self, name: str) -> bool:
        """Returns whether the camera offers the feature at present."""
        node = self.find(name)
        return node is not None and self.is_available(node)

    def can_set(self, name: str) -> bool:
        """Returns whether the feature is offered and can be written at present."""
        return self.has(name) and self.is_writable(self.find(name))

    def get(self, name: str, attribute: str = "value") -> Any:
        """Returns a feature's value, or another attribute of it such as "min" or "symbolics"."""
        return getattr(self._node(name), self.spell(attribute))

    def set(self, name: str, value: FeatureValue) -> None:
        """Writes a feature, and raises `DeviceError` if the camera refuses the value."""
        with reporting(f"Cannot set {name} to {value!r}"):
            setattr(self._node(name), self.spell("value"), value)

    def nearest(self, name: str, wanted: float) -> float:
        """Returns the value nearest to `wanted` that a numeric feature accepts."""
        lowest = self.get(name, "min")
        highest = self.get(name, "max")
        wanted = min(max(wanted, lowest), highest)
        if not isinstance(highest, int):
            return float(wanted)
        # An integer feature refuses any value between its steps, and its maximum need not lie on one.
        step = self.get(name, "inc")
        steps = min(round((wanted - lowest) / step), (highest - lowest) // step)
        return int(lowest + steps * step)

    def execute(self, name: str) -> None:
        """Runs a command feature, such as TriggerSoftware."""
        self.get(name, "execute")()

    def ensure(self, values: Mapping[str, FeatureValue]) -> None:
        """Writes those of the features that differ from `values`, in order, and then verifies them all."""
        for name, value in values.items():
            if self.get(name) != value:
                self.set(name, value)
        self.verify(values)

    def verify(self, values: Mapping[str, FeatureValue]) -> None:
        """Raises `DeviceError` if any of the features differs from its entry in `values`."""
        for name, value in values.items():
            if (found := self.get(name)) != value:
                raise DeviceError(f"The camera's {name} is {found!r}, though it was set to {value!r}.")

    def _node(self, name: str) -> Any:
        if not self.has(name):
            raise DeviceError(f"The camera has no feature called {name}.")
        return self.find(name)


def configure(nodes: CameraNodes, options: NodeOptions) -> dict[str, FeatureValue]:
    """Puts a camera under manual control, with a software trigger if it has one, and applies `options`.

    Returns the settings that must hold for as long as the camera is open.

    Raises:
        DeviceError: The camera refuses a setting, or has no monochrome format.
    """
    _disarm_triggers(nodes)
    manual = {name: value for name, value in MANUAL.items() if nodes.has(name)}
    nodes.ensure(manual)
    for name, value in NEUTRAL.items():
        if nodes.can_set(name):
            nodes.set(name, value)
    nodes.ensure({"PixelFormat": _choose_format(nodes, options.pixel_format)})
    _set_region(nodes, options.region_px)
    for name, value in options.features.items():
        nodes.set(name, value)
    if nodes.get("PixelFormat") not in FORMAT_BITS:
        raise DeviceError("Choose the format with options.pixel_format, not among the features.")
    trigger = SOFTWARE_TRIGGER if _offers(nodes, SOFTWARE_TRIGGER) else {}
    required = {**manual, **trigger}
    nodes.ensure(required)
    return required


def describe(nodes: CameraNodes) -> dict[str, str]:
    """Returns the camera's firmware, format, gain and black level, as far as it has them."""
    return {name: str(nodes.get(name)) for name in RECORDED if nodes.has(name)}


def exposure_node(nodes: CameraNodes) -> str:
    """Returns the name of the feature that sets the exposure in µs. Raises `DeviceError` if none does."""
    for name in ("ExposureTime", "ExposureTimeAbs"):
        if nodes.can_set(name):
            return name
    raise DeviceError("The camera's exposure cannot be set. State it in options.fixed_exposure_ms.")


def _offers(nodes: CameraNodes, values: Mapping[str, str]) -> bool:
    return all(nodes.has(name) and value in nodes.get(name, "symbolics") for name, value in values.items())


def _disarm_triggers(nodes: CameraNodes) -> None:
    """Switches off every trigger, since one that another program left armed would hold all frames back."""
    if nodes.can_set("TriggerSelector"):
        for selector in nodes.get("TriggerSelector", "symbolics"):
            nodes.set("TriggerSelector", selector)
            if nodes.can_set("TriggerMode"):
                nodes.set("TriggerMode", "Off")


def _choose_format(nodes: CameraNodes, wanted: str | None) -> str:
    offered = nodes.get("PixelFormat", "symbolics")
    usable = {name.lower(): name for name in FORMAT_BITS if name in offered}
    if not usable:
        raise DeviceError(f"The camera has no monochrome format, only {', '.join(offered)}.")
    if wanted is None:
        return next(iter(usable.values()))
    if wanted.lower() not in usable:
        raise DeviceError(f"pixel_format {wanted!r} cannot be used.{did_you_mean(wanted, usable.values())}")
    return usable[wanted.lower()]


def _set_region(nodes: CameraNodes, region_px: tuple[int, int, int, int] | None) -> None:
    # An offset limits the size, so it is cleared first.
    nodes.ensure({name: 0 for name in ("OffsetY", "OffsetX") if nodes.can_set(name)})
    if region_px is None:
        nodes.ensure({name: nodes.get(name, "max") for name in ("Height", "Width") if nodes.can_set(name)})
        return
    top, left, height, width = region_px
    sizes = {"Height": height, "Width": width, "OffsetY": top, "OffsetX": left}
    nodes.ensure({name: value for name, value in sizes.items() if value})
