"""What kind of network a result is of, and what its light meets, in words. Nothing here imports numpy."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from labctl.optics.geometry import Geometry
    from labctl.optics.parts import HopPart
    from labctl.store.mask import Mask


def network_kind(geometry: Mapping[str, Any]) -> str:
    """Returns a few words, such as "linear head, 3 passes", for a stored geometry. The plainest has none."""
    words = []
    if geometry.get("head", "max") != "max":
        words.append(f"{geometry['head']} head")
    if geometry.get("passes", 1) > 1:
        words.append(f"{geometry['passes']} passes")
    if geometry.get("input_encoding") == "phase":
        words.append("phase input")
    if geometry.get("levels"):
        words.append(f"{geometry['levels']} levels")
    if any(geometry.get("prints") or ()):
        words.append("printed")
    return ", ".join(words)


def electronics_lines(head: str, size: int, flat_accuracy: float | None, passes: int = 1) -> dict[str, str]:
    """Returns labelled lines that say how much of the work the electronics could do. Most networks have none.

    Args:
        head: The kind of head.
        size: How many trained numbers the network applies behind its camera.
        flat_accuracy: The test accuracy, from 0 to 1, of that kind of head behind flat masks, if it is known.
        passes: How many times the table is used for each image.
    """
    lines = {}
    if passes > 1:
        lines["Passes"] = f"{passes}, with the camera's frame as the next input"
    if head != "max" or size:
        lines["Head"] = f"{head}, with {f'{size:,}' if size else 'no'} trained numbers behind the camera"
    if flat_accuracy is not None:
        lines["With flat masks"] = f"{flat_accuracy:.2%} for the same kind of head, in the model"
    return lines


def typical_gap_lines(typical_gap: float | None) -> dict[str, str]:
    """Returns the labelled line for a mask's typical gap, where 0.01 is one point, or none if it has none."""
    if typical_gap is None:
        return {}
    return {"Typical gap": f"{100 * typical_gap:z.1f} points on simulated tables with no calibration"}


def signal_place(head: str) -> str:
    """Returns where the light that counts towards the efficiency lands, for this kind of head."""
    return "the bins" if head == "linear" else "the right detector"


def optics_lines(mask: "Mask") -> dict[str, str]:
    """Returns labelled lines for a mask's planes, hops and input. What it does not have gets no line."""
    geometry = mask.geometry
    layers = f"{geometry.layers} x {_sides(geometry.shape)}"
    if geometry.passes > 1:
        layers += f", in each of {geometry.passes} passes"
    detectors = "bins" if geometry.head == "linear" else "detectors"
    lines = {
        "Layers": layers,
        "Levels": str(geometry.levels or ""),
        "Input": _encoding(geometry),
        "Optics": (
            f"{geometry.wavelength_m * 1e9:g} nm, {geometry.pitch_m * 1e6:g} µm pitch, "
            f"{geometry.propagation}, {len(geometry.detectors)} {detectors}"
        ),
        "Distances": ", ".join(f"{distance_m * 1e3:g}" for distance_m in geometry.distances_m) + " mm",
        **_part_lines(geometry),
        **_plane_lines(mask),
    }
    if geometry.absorption_per_rad:
        lines["Absorption"] = f"{geometry.absorption_per_rad:.3g} for each radian of a print's delay"
    return {label: text for label, text in lines.items() if text}


def plane_name(number: int) -> str:
    """Returns "input" for plane 0, and otherwise the layer's name, such as "layer 2"."""
    return f"layer {number}" if number else "input"


def _encoding(geometry: "Geometry") -> str:
    words = []
    if geometry.input_encoding == "phase":
        words.append(f"as a phase of up to {geometry.input_phase_rad:.3g} rad")
    if geometry.input_exponent != 1:
        words.append(f"raised to the power {geometry.input_exponent:g}")
    if any(geometry.input_offset):
        words.append("{} rows and {} columns off centre".format(*geometry.input_offset))
    return ", ".join(words)


def _part_lines(geometry: "Geometry") -> dict[str, str]:
    lines = {}
    for number, lens in enumerate(geometry.lenses, start=1):
        lines[f"Lens {number}"] = f"f = {lens.focal_length_m * 1e3:g} mm, {_place(lens)}"
    for number, iris in enumerate(geometry.irises, start=1):
        widths_m = iris.sides_m or (iris.diameter_m or 0,)
        opening = " x ".join(f"{width_m * 1e3:g}" for width_m in widths_m)
        lines[f"Iris {number}"] = f"{opening} mm wide, {_place(iris)}"
    return lines


def _place(part: "HopPart") -> str:
    plane = f"layer {part.after_layer}" if part.after_layer else "the input"
    return f"{part.distance_m * 1e3:g} mm behind {plane}"


def _plane_lines(mask: "Mask") -> dict[str, str]:
    from labctl.optics.system import LayerPlane, OpticalSystem

    geometry = mask.geometry
    system = OpticalSystem.of(geometry)
    lines = {}
    for number, plane in enumerate(system.planes):
        words = []
        if plane.opening:
            words.append(f"{_sides(plane.opening)} neurons")
        if plane.pitch_m != geometry.pitch_m:
            words.append(f"{plane.pitch_m * 1e6:g} µm pitch")
        if any(plane.incidence_deg):
            words.append("tilted by {:g}° and {:g}°".format(*plane.incidence_deg))
        if isinstance(plane, LayerPlane) and any(plane.carrier_periods_m):
            periods = " and ".join(f"{period_m * 1e6:g}" for period_m in plane.carrier_periods_m if period_m)
            words.append(f"on a carrier of {periods} µm")
        if isinstance(plane, LayerPlane) and plane.print_name:
            words.append(f'printed, fixed = "{mask.layer_hash(number - 1)}"')
        name = plane_name(number).capitalize()
        if plane is system.input or plane is system.output:
            name = "Output plane" if number else "Input plane"
        lines[name] = ", ".join(words)
    return lines


def _sides(shape: tuple[int, int]) -> str:
    return f"{shape[0]} x {shape[1]}"
