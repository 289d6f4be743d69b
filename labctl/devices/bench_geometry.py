"""From a bench file's tables and units to a network's `Geometry`."""

from typing import TYPE_CHECKING, Any

from labctl.optics.geometry import Geometry, default_detectors

if TYPE_CHECKING:
    from labctl.devices.config import BenchConfig


def bench_geometry(config: "BenchConfig", classes: int) -> Geometry:
    """Returns the network that a bench realises, with a detector for each class.

    Raises:
        LabctlError: The planes or the parts do not fit together.
    """
    values = {
        "wavelength_m": config.wavelength_nm / 1e9,
        "pitch_m": config.neuron_pitch_um / 1e6,
        "shape": config.neurons,
        "distances_m": [distance / 1e3 for distance in config.distances_mm],
        "detectors": default_detectors(config.neurons, classes),
        "lenses": [lens.in_metres() for lens in config.lenses],
        "irises": [iris.in_metres() for iris in config.irises],
        "absorption_per_rad": config.material.absorption_per_rad if config.material else 0,
    }
    return Geometry.parse(values | _of_planes(config) | _of_layers(config), f"bench {config.name}")


def _of_planes(config: "BenchConfig") -> dict[str, Any]:
    """Returns the keys that say how the planes differ, where they do."""
    values: dict[str, Any] = {}
    pitches_um = [config.pitch_um_of(plane) for plane in config.planes] + [config.pitch_um_of(config.output)]
    if set(pitches_um) != {config.neuron_pitch_um}:
        values["plane_pitches_m"] = [pitch_um / 1e6 for pitch_um in pitches_um]
    if any(config.neurons_of(plane) != config.neurons for plane in config.planes):
        values["plane_shapes"] = [config.neurons_of(plane) for plane in config.planes]
    if any(any(plane.incidence_deg) for plane in config.planes):
        values["incidence_deg"] = [plane.incidence_deg for plane in config.planes]
    return values


def _of_layers(config: "BenchConfig") -> dict[str, Any]:
    """Returns the keys for the layers' prints, carriers and levels, where there are any."""
    periods_m = [[0.0, 0.0]] * len(config.layers)
    levels = []
    for number, region in list(config.panel_planes.items())[1:]:
        slm = config.slms[region.slm]
        pixel_m = slm.pitch_um * region.magnification / 1e6
        periods_m[number - 1] = [period_px * pixel_m for period_px in slm.carrier_period_px]
        if slm.has_few_levels:
            levels.append(max(2, round(slm.two_pi_level or slm.top_level + 1)))
    return {
        "prints": [layer.print_name for layer in config.layers] if config.has_print else None,
        "carrier_periods_m": periods_m if any(map(any, periods_m)) else None,
        "levels": min(levels, default=None),
    }
