"""Where the lenses and apertures of a SVETlANNa network stand.

Its state dict numbers the elements in the order of the light, but leaves out all that hold no tensor: free
space, and most lenses and apertures. The gaps in the numbers show how many those are.
"""

import math
from bisect import bisect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from labctl.array_files import Array
from labctl.errors import LabctlError
from labctl.exchange.peers.apertures import opening_of
from labctl.optics.elements.free_space import FreeSpace
from labctl.optics.elements.iris import Iris
from labctl.optics.elements.lens import ThinLens
from labctl.optics.geometry import Geometry
from labctl.optics.system import Hop, OpticalSystem

# A focal length is typed with six digits in the message that asks for it.
SAME_FOCAL_LENGTH_WITHIN = 1e-4

Refusal = Callable[[str], LabctlError]


@dataclass(frozen=True)
class SavedPart:
    """The element at `index`, whose `values` are a lens's focal length in metres or an aperture's mask."""

    key: str
    index: int
    values: Array
    is_lens: bool


@dataclass
class SavedSequence:
    """The elements of one sequence that a state dict shows.

    Attributes:
        layers: The index of each layer, in rising order.
        holds_only_elements: False if the sequence may begin with steps that encode the image.
        parts: The lenses and apertures that were saved.
        layers_left_out: The indices of the layers that the user did not name.
    """

    layers: list[int]
    holds_only_elements: bool
    parts: list[SavedPart] = field(default_factory=list)
    layers_left_out: list[int] = field(default_factory=list)

    def completed(self, geometry: Geometry, refusal: Refusal) -> Geometry:
        """Returns the geometry with each saved part that stands at a layer or at the input.

        Raises:
            LabctlError: Made by `refusal`, if an aperture has no iris's shape, a saved part stands along a
                hop where the geometry has none like it, or a hop has more elements than the geometry states.
        """
        hops = OpticalSystem.of(geometry).hops
        added: dict[str, list[Any]] = {"lenses": [*geometry.lenses], "irises": [*geometry.irises]}
        # For each hop, how many of the file's unsaved elements the geometry accounts for.
        stated = [_element_count(hop) for hop in hops]
        for part in self.parts:
            after_layer = bisect(self.layers, part.index)
            kind = "lenses" if part.is_lens else "irises"
            described = _described(part, geometry, refusal)
            if _stands_in(hops[after_layer], part, geometry):
                stated[after_layer] -= 1
            elif part.is_lens or not part.values.all():
                place = self._place(part, after_layer, geometry)
                if place is None:
                    raise refusal(
                        f"{part.key} stands along a hop, and the file does not say where. Add it to the "
                        f"--geometry file with its distance in metres: {_typed(kind, after_layer, described)}"
                    )
                if part.is_lens and _has_lens_at(geometry, place):
                    raise refusal(
                        f"{part.key} is a lens of {described['focal_length_m']:.6g} m, and the settings put "
                        "another in its place. Leave that one out."
                    )
                added[kind].append(place | described)
        self._require_all_stated(stated, refusal)
        return geometry.changed(**added)

    @property
    def _saved(self) -> set[int]:
        return {*self.layers, *self.layers_left_out, *(part.index for part in self.parts)}

    def _place(self, part: SavedPart, after_layer: int, geometry: Geometry) -> dict[str, Any] | None:
        """Returns the place of a part that has no unsaved element between it and a layer or the input."""
        starts = [-1, *self.layers]
        if self._saved.issuperset(range(starts[after_layer] + 1, part.index)):
            return {"after_layer": after_layer, "distance_m": 0}
        if after_layer < len(self.layers) and self._saved.issuperset(
            range(part.index, self.layers[after_layer])
        ):
            return {"after_layer": after_layer, "distance_m": geometry.distances_m[after_layer]}
        return None

    def _require_all_stated(self, stated: list[int], refusal: Refusal) -> None:
        # The file does not show how many elements follow its last.
        ends = [*self.layers, max(self._saved)]
        starts = [-1, *self.layers]
        for after_layer, count in enumerate(stated):
            if after_layer == 0 and not self.holds_only_elements:
                continue
            start = starts[after_layer]
            indices = range(start + 1, ends[after_layer])
            unsaved = len(indices) - sum(1 for index in self._saved if index in indices)
            if unsaved > count:
                plane = f"layer {after_layer}" if after_layer else "the input"
                raise refusal(
                    f"the hop after {plane} has {unsaved} elements that were not saved, and the settings "
                    f"account for {count}. Give its lenses and apertures as lenses and irises in the "
                    "--geometry file. A nonlinear element cannot be imported."
                )


def _element_count(hop: Hop) -> int:
    return sum(1 for element in hop.elements if element.length_m or not isinstance(element, FreeSpace))


def _described(part: SavedPart, geometry: Geometry, refusal: Refusal) -> dict[str, Any]:
    """Returns the keys of the lens or the iris that a saved part is, without its place."""
    if part.is_lens:
        return {"focal_length_m": float(part.values.item())}
    opening = opening_of(part.values, geometry.pitch_m) if part.values.shape == geometry.shape else None
    if opening is None:
        raise refusal(
            f"{part.key} belongs to an aperture that is not a circle or a rectangle of zeros and ones on the "
            "layers' grid. labctl's model has no other."
        )
    return opening


def _stands_in(hop: Hop, part: SavedPart, geometry: Geometry) -> bool:
    """Returns whether the user has stated this very part in the hop."""
    for element in hop.elements:
        if part.is_lens and isinstance(element, ThinLens):
            if math.isclose(element.focal_length_m, part.values.item(), rel_tol=SAME_FOCAL_LENGTH_WITHIN):
                return True
        elif not part.is_lens and isinstance(element, Iris):
            screen = element.kernel(geometry.wavelength_m, geometry.pitch_m, geometry.shape)
            if np.array_equal(screen.values, part.values):
                return True
    return False


def _has_lens_at(geometry: Geometry, place: dict[str, Any]) -> bool:
    planes_z_m = np.cumsum([0, *geometry.distances_m])
    z_m = planes_z_m[place["after_layer"]] + place["distance_m"]
    return any(math.isclose(planes_z_m[lens.after_layer] + lens.distance_m, z_m) for lens in geometry.lenses)


def _typed(kind: str, after_layer: int, described: dict[str, Any]) -> str:
    """Returns the line of TOML that states a part, with its distance left to be filled in."""
    keys = [f"after_layer = {after_layer}", "distance_m = ..."]
    for key, value in described.items():
        numbers = ", ".join(f"{number:.6g}" for number in np.ravel(value))
        keys.append(f"{key} = [{numbers}]" if isinstance(value, list) else f"{key} = {numbers}")
    return f"{kind} = [{{{', '.join(keys)}}}]"
