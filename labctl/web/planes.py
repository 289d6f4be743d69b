"""A bench's planes as rows of a table: what shows each, how large it is, and what follows it."""

from labctl.devices.config import BenchConfig
from labctl.devices.plane_config import FixedLayer, Region
from labctl.devices.prints import mounted_prints
from labctl.errors import LabctlError
from labctl.optics.printing import NEW_PRINT, layer_hash
from labctl.views.networks import plane_name


def plane_rows(config: BenchConfig) -> list[dict[str, str]]:
    """Returns a row of text for the input, for each layer and for the output plane."""
    rows = []
    for number, plane in enumerate(config.planes):
        row = {
            "Plane": plane_name(number),
            "On": plane.slm if isinstance(plane, Region) else _print_in(config, plane, number - 1),
            "Neurons": _neurons(config.neurons_of(plane), config.pitch_um_of(plane)),
            "Then": _hop(config, number),
        }
        rows.append(row)
    output = _neurons(config.neurons, config.pitch_um_of(config.output))
    return [*rows, {"Plane": "output", "On": "camera", "Neurons": output, "Then": ""}]


def _neurons(shape: tuple[int, int], pitch_um: float) -> str:
    return f"{shape[0]} x {shape[1]} of {pitch_um:g} µm"


def _print_in(config: BenchConfig, layer: FixedLayer, index: int) -> str:
    if not layer.takes_any_print:
        return "yet to be printed" if layer.fixed.lower() == NEW_PRINT else f"print {layer.fixed}"
    try:
        phase_rad = mounted_prints(config).get(index)
    except LabctlError as error:
        return str(error)
    return "an empty holder" if phase_rad is None else f"print {layer_hash(phase_rad)}"


def _hop(config: BenchConfig, after_layer: int) -> str:
    words = [f"{config.distances_mm[after_layer]:g} mm"]
    for lens in config.lenses:
        if lens.after_layer == after_layer:
            words.append(f"a lens of f = {lens.focal_length_mm:g} mm at {lens.distance_mm:g} mm")
    for iris in config.irises:
        if iris.after_layer == after_layer:
            words.append(f"an iris at {iris.distance_mm:g} mm")
    return ", ".join(words)
