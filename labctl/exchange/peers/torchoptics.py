"""TorchOptics: each element stores its `z`, `spacing` and `offset`. The wavelength is not saved."""

import math
from typing import Any

import numpy as np

from labctl.array_files import Array
from labctl.exchange.mask_files import choose_layers
from labctl.exchange.peers.apertures import opening_of
from labctl.exchange.peers.peer import OR_FREE_SPACE, Peer, modules_with
from labctl.optics.geometry import Box, Geometry
from labctl.optics.system import OpticalSystem

METHODS = [family + ending for family in ("AUTO", "ASM", "DIM") for ending in ("", "_FRESNEL")]
PLACEMENT = ("z", "spacing", "offset")
MASK_ATTRIBUTES = ("phase", "modulation")
# A detector's, a lens's and an aperture's.
OTHER_ATTRIBUTES = ("weight", "focal_length", "amplitude")
UNSUPPORTED = {
    "theta": "a cylindrical lens or a polarising element",
    "thickness": "a polychromatic modulator",
}
# Places along z are rounded to this many decimals of a metre, so that equal ones leave no tiny hop.
DECIMALS = 12


class TorchOptics(Peer):
    """A state dict of TorchOptics, which also gives the pitch, gaps, lenses, apertures and detectors."""

    name = "TorchOptics"

    @staticmethod
    def wrote(arrays: dict[str, Array]) -> bool:
        """Returns whether some module stores a place as TorchOptics' elements do."""
        return bool(_elements(arrays))

    def read(self) -> None:
        """Sets the layers in the order of their z, and as much of the geometry as was saved."""
        elements = sorted(_elements(self.arrays), key=self._z_m)
        element_of_mask = self._masks(elements)
        masks = list(element_of_mask)
        places_m = {self._z_m(element) for element in element_of_mask.values()}
        if self.settings.keys or not masks or len(places_m) < len(masks):
            chosen = choose_layers(self.path, masks, self.settings.keys)
            masks = sorted(chosen, key=masks.index)
        self.layers = [self.arrays[key] for key in masks]
        # The file shows every lens and aperture, so a bench supplies none.
        self.geometry = {"pitch_m": self._pitch_m(elements), "lenses": (), "irises": ()}

        self.masks_z_m = [self._z_m(element_of_mask[key]) for key in masks]
        self.gaps_m = np.diff([0, *self.masks_z_m]).round(DECIMALS).tolist()
        self.parts = [element for element in elements if element not in element_of_mask.values()]
        last = elements[-1]
        if f"{last}weight" in self.arrays:
            self.geometry["detectors"] = [self._box(weight) for weight in self._weights(last)]
        if (
            last in self.parts
            and f"{last}focal_length" not in self.arrays
            and f"{last}amplitude" not in self.arrays
        ):
            self.parts.remove(last)
            self.gaps_m.append(round(self._z_m(last) - self.masks_z_m[-1], DECIMALS))
            self.geometry["distances_m"] = self.gaps_m

    def completed(self, geometry: Geometry) -> Geometry:
        """Returns the geometry with the file's lenses and apertures, or raises LabctlError for a conflict."""
        # The first hop is the user's to say, since the input need not lie at z = 0.
        if not np.allclose(geometry.distances_m[1 : len(self.gaps_m)], self.gaps_m[1:], rtol=1e-3, atol=0):
            raise self.refusal(
                f"its elements lie {self.gaps_m} m apart from z = 0, which distances_m contradicts."
            )
        lenses = []
        irises = []
        for element in self.parts:
            place = self._place(element, geometry)
            irises.append(place | self._opening(element, geometry))
            if f"{element}focal_length" in self.arrays:
                focal_length_m = _as_typed(self.arrays[f"{element}focal_length"].flat[0])
                lenses.append(place | {"focal_length_m": focal_length_m})
        if lenses and geometry.lenses:
            raise self.refusal("the file holds its lenses already. Leave lenses out of the settings.")
        return geometry.changed(
            str(self.path), lenses=[*geometry.lenses, *lenses], irises=[*geometry.irises, *irises]
        )

    def discretisation(self, geometry: Geometry) -> dict[str, Any]:
        """Returns the settings that reproduce the method that the user named, or else AUTO."""
        family, _, fresnel = (self.method(METHODS) or "AUTO").partition("_")
        side = max(geometry.shape)
        if family == "AUTO":
            critical_m = 2 * (side - 1) * geometry.pitch_m**2 / geometry.wavelength_m
            families = set()
            for hop in OpticalSystem.of(geometry).hops:
                lengths_m = [element.length_m for element in hop.elements if element.length_m]
                families |= {"ASM" if length_m < critical_m else "DIM" for length_m in lengths_m}
            if len(families) > 1:
                raise self.refusal(
                    f"AUTO changes method at {critical_m:.4g} m, and the hops lie on both sides; labctl uses "
                    f"one method for all. {OR_FREE_SPACE}"
                )
            family = min(families, default="ASM")
        propagation = "fresnel" if fresnel else "rayleigh-sommerfeld"
        if family == "DIM":
            padding = math.ceil(side / 2)
            return {"propagation": propagation, "sampling": "impulse-response", "padding": padding}
        if self.settings.padding is None and min(geometry.shape) < side:
            raise self.refusal(
                f"by default it pads an oblong mask's two axes differently. If you set asm_pad, give it as "
                f"--padding. {OR_FREE_SPACE}"
            )
        return {"propagation": propagation, "sampling": "transfer-function", "padding": 2 * side}

    def _masks(self, elements: list[str]) -> dict[str, str]:
        """Returns each phase mask's element by the mask's key, and refuses elements that labctl lacks."""
        element_of_mask = {}
        for element in elements:
            for key in self.arrays:
                if not _is_own(key, element):
                    continue
                attribute = key.removeprefix(element)
                if attribute in MASK_ATTRIBUTES:
                    element_of_mask[key] = element
                elif attribute not in OTHER_ATTRIBUTES:
                    kind = UNSUPPORTED.get(
                        attribute, "an element other than a phase mask, a lens, an aperture or a detector"
                    )
                    raise self.refusal(f"{key} belongs to {kind}, which labctl's model does not have.")
        return element_of_mask

    def _place(self, element: str, geometry: Geometry) -> dict[str, Any]:
        """Returns the hop in which an element stands, and how far along it."""
        z_m = self._z_m(element)
        after_layer = int(np.searchsorted(self.masks_z_m, z_m, side="right"))
        planes_z_m = [self.masks_z_m[0] - geometry.distances_m[0], *self.masks_z_m]
        distance_m = round(z_m - planes_z_m[after_layer], DECIMALS)
        hop_m = geometry.distances_m[after_layer]
        if math.isclose(distance_m, hop_m, rel_tol=1e-6):
            distance_m = hop_m
        if not 0 <= distance_m <= hop_m:
            raise self.refusal(
                f"its element at z = {z_m:g} m lies before the input or behind the detectors, by distances_m."
            )
        return {"after_layer": after_layer, "distance_m": distance_m}

    def _opening(self, element: str, geometry: Geometry) -> dict[str, Any]:
        """Returns the iris that passes what an element does. Each one cuts the field to its own grid."""
        if f"{element}weight" in self.arrays:
            raise self.refusal(f"{element}weight belongs to a detector that is not the last element.")
        if f"{element}focal_length" in self.arrays:
            return {"diameter_m": min(geometry.shape) * geometry.pitch_m}
        key = f"{element}amplitude"
        amplitude = self.arrays.get(key, np.ones(geometry.shape))
        if amplitude.shape != geometry.shape:
            raise self.refusal(f"the grid of {key}, {amplitude.shape}, is not that of its masks.")
        opening = opening_of(amplitude, geometry.pitch_m)
        if opening is None:
            raise self.refusal(
                f"{key} is an amplitude mask, and not a round or rectangular aperture of zeros and ones. "
                "labctl's model has no other."
            )
        return opening

    def _pitch_m(self, elements: list[str]) -> float:
        spacings = np.concatenate([self.arrays[f"{element}spacing"] for element in elements])
        has_offset = any(self.arrays[f"{element}offset"].any() for element in elements)
        if has_offset or np.ptp(spacings) > 1e-6 * spacings[0]:
            raise self.refusal("its elements must share one square pixel size and have no offset.")
        return _as_typed(spacings[0])

    def _z_m(self, element: str) -> float:
        return _as_typed(self.arrays[f"{element}z"].flat[0])

    def _weights(self, detector: str) -> Array:
        weights = self.arrays[f"{detector}weight"]
        if weights.shape[1:] != self.layers[0].shape:
            raise self.refusal(f"its detector's grid, {weights.shape[1:]}, is not that of its masks.")
        return weights / (weights.max() or 1)

    def _box(self, weight: Array) -> list[int]:
        rows, columns = np.nonzero(weight)
        if rows.size:
            box = Box(int(rows.min()), int(columns.min()), int(np.ptp(rows)) + 1, int(np.ptp(columns)) + 1)
            if np.allclose(weight[box.slices], 1):
                return list(box)
        raise self.refusal("its detector's weights are not rectangles of one common value.")


def _elements(arrays: dict[str, Array]) -> list[str]:
    return [
        module for module in modules_with(arrays, "z") if all(module + key in arrays for key in PLACEMENT)
    ]


def _is_own(key: str, element: str) -> bool:
    """Whether the key is a property of the element, other than its place."""
    attribute = key.removeprefix(element)
    return key.startswith(element) and "." not in attribute and attribute not in PLACEMENT


def _as_typed(value: np.floating) -> float:
    """Single precision stores 36e-6 as 3.6000001e-05; its shortest text is the number that was meant."""
    return float(str(value))
