"""What adapting can change of a network on one bench, and what the bench is once new prints are mounted."""

from labctl.devices.adopted import table_hash
from labctl.devices.config import BenchConfig
from labctl.devices.control import BenchStatus
from labctl.devices.plane_config import FixedLayer, Region
from labctl.errors import LabctlError
from labctl.optics.geometry import Geometry
from labctl.optics.printing import NEW_PRINT
from labctl.store.mask import Mask


def require_something_to_adapt(mask: Mask, config: BenchConfig, *, in_loop: bool, next_print: bool) -> None:
    """Raises LabctlError unless adapting with these options could change the mask on this bench."""
    if next_print and not config.has_print:
        raise LabctlError(f"Bench {config.name} has no printed layer, so leave out --next-print.")
    if next_print and in_loop:
        raise LabctlError(
            "--in-loop cannot go with --next-print, since the bench does not have the next prints yet."
        )
    if next_print or mask.electronics:
        return
    panels = [config.slms[layer.slm] for layer in config.layers if isinstance(layer, Region)]
    if not panels:
        raise LabctlError(
            f"Every layer of bench {config.name} is printed, and mask {mask.name} has no trained head, so "
            "nothing can change. To train new prints for this table, run: "
            f"{config.command('adapt', '--mask', mask.name, '--next-print')}"
        )
    if in_loop and all(panel.has_few_levels for panel in panels):
        raise LabctlError(
            f"The steps of --in-loop are too small to move a pixel between the few levels of bench "
            f"{config.name}, and mask {mask.name} has no trained head. Leave that option out."
        )


def adapted_geometry(mask: Mask, config: BenchConfig, next_print: bool) -> Geometry:
    """Returns the mask's geometry with the bench's prints, material and levels.

    A print is named by its hash if it stays, and is "new" if it is to be trained. Only a print keeps the
    mask's own `levels`, since a panel can use all that it has.
    """
    of_bench = config.geometry()
    if not config.has_print:
        return mask.geometry.changed(prints=None, absorption_per_rad=0, levels=of_bench.levels)
    prints: list[str | None] = [None] * of_bench.layers
    for layer in of_bench.printed_layers:
        prints[layer] = NEW_PRINT if next_print else mask.layer_hash(layer)
    return mask.geometry.changed(
        prints=prints,
        absorption_per_rad=of_bench.absorption_per_rad,
        levels=mask.geometry.levels or of_bench.levels,
    )


def print_hashes(mask: Mask) -> dict[int, str]:
    """Returns the hash of each of a mask's printed layers, by its number from 1."""
    return {layer + 1: mask.layer_hash(layer) for layer in mask.geometry.printed_layers}


def table_with_prints(status: BenchStatus, hashes: dict[int, str]) -> str:
    """Returns the `table_hash` that a bench has once its file names these prints, from `print_hashes`."""
    layers = list(status.config.layers)
    for number, print_name in hashes.items():
        layer = layers[number - 1]
        assert isinstance(layer, FixedLayer)
        if not layer.takes_any_print:
            layers[number - 1] = layer.changed(fixed=print_name)
    config = status.config.model_copy(update={"layers": tuple(layers)})
    return table_hash(status.model_copy(update={"config": config}))
