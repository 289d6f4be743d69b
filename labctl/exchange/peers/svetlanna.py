"""SVETlANNa: only tensors are saved, often as the argument of a sigmoid with scale `a` and offset `b`."""

import math
import re
from typing import Any

import numpy as np

from labctl.array_files import Array
from labctl.exchange.mask_files import choose_layers, is_planar
from labctl.exchange.peers.apertures import is_aperture
from labctl.exchange.peers.peer import OR_FREE_SPACE, Peer
from labctl.exchange.peers.svetlanna_sequence import SavedPart, SavedSequence
from labctl.optics.geometry import Geometry

METHODS = ["ASM", "zpASM", "RSC", "zpRSC"]
# Every trainable value has this in its key, followed by "storage", or by "parameter" in older versions.
TRAINABLE = "_svtlnn_inner_"
TRAINABLE_MASK = re.compile(rf".*mask{TRAINABLE}\w+\.inner_parameter")
# A fixed phase mask, or an aperture, in a LinearOpticalSetup.
FIXED_MASK = re.compile(r"(.*\.)?net\.\d+\.mask")
# A value of one element of a sequence, as in "net.3.focal_length".
ELEMENT_VALUE = re.compile(r"(?P<sequence>(.*?\.)?)(?P<index>\d+)\.(?P<attribute>[^\d.][^.]*)(\.[^\d].*)?")
# What other elements may store. A radius may be an aperture's or a lens's, and a height lacks its width.
UNSUPPORTED = {
    "radius": "an aperture or a lens whose radius is a tensor",
    "height": "an aperture whose height is a tensor",
    "width": "an aperture whose width is a tensor",
    "weight": "an electronic layer",
}


class Svetlanna(Peer):
    """A state dict of SVETlANNa, in the layout of its current or its older versions."""

    name = "SVETlANNa"

    @staticmethod
    def wrote(arrays: dict[str, Array]) -> bool:
        """Returns whether the keys are SVETlANNa's."""
        return any(TRAINABLE in key or FIXED_MASK.fullmatch(key) for key in arrays)

    def read(self) -> None:
        """Sets the layers, passed through their bounds, and finds the other elements that were saved."""
        has_trainable_masks = any(TRAINABLE_MASK.fullmatch(key) for key in self.arrays)
        candidates = []
        for key, array in self.arrays.items():
            is_fixed_layer = FIXED_MASK.fullmatch(key) and not (has_trainable_masks and is_aperture(array))
            if is_planar(array) and (TRAINABLE_MASK.fullmatch(key) or is_fixed_layer):
                candidates.append(key)
        keys = choose_layers(self.path, candidates, self.settings.keys)
        for key in keys:
            self.layers.append(self._mask(key))
        self.sequence = self._sequence(keys)

    def completed(self, geometry: Geometry) -> Geometry:
        """Returns the geometry with the saved lenses and apertures, as `SavedSequence.completed` does."""
        return geometry if self.sequence is None else self.sequence.completed(geometry, self.refusal)

    def discretisation(self, geometry: Geometry) -> dict[str, Any]:
        """Returns the settings that reproduce the method that the user named."""
        method = self.method(METHODS)
        if method is None:
            raise self.refusal("the file does not say how it propagates. Add --method ASM or --method zpASM.")
        if "RSC" in method:
            raise self.refusal(
                f"{method} samples its kernel off the pixel grid, which labctl does not. {OR_FREE_SPACE}"
            )
        if method == "zpASM" and self.settings.padding is None and len(set(geometry.shape)) > 1:
            raise self.refusal(
                "by default it pads an oblong mask's two axes differently. If you set equal total paddings, "
                f"give half of one as --padding. {OR_FREE_SPACE}"
            )
        padding = 0 if method == "ASM" else math.ceil(geometry.shape[0] / 2)
        return {"propagation": "rayleigh-sommerfeld", "sampling": "transfer-function", "padding": padding}

    def _mask(self, key: str) -> Array:
        storage = key.removesuffix("inner_parameter")
        if f"{storage}a" not in self.arrays:
            if is_aperture(self.arrays[key]) and not self.settings.keys:
                raise self.refusal(
                    f"{key} may be an aperture or a layer of two levels. Name the layers with --key."
                )
            self.units = None
        # The value that means 2π, mask_norm, is not saved; only bounds 2π apart give it away.
        elif not np.allclose(self.arrays[f"{storage}a"], math.tau, rtol=1e-3):
            self.units = None
        return self._bounded(key)

    def _bounded(self, key: str) -> Array:
        """Returns a saved value, passed through its bounds if it has any."""
        values = self.arrays[key]
        storage = key.removesuffix("inner_parameter")
        if f"{storage}a" not in self.arrays:
            return values
        sigmoid = (1 + np.tanh(values / 2)) / 2
        return np.asarray(self.arrays[f"{storage}b"] + self.arrays[f"{storage}a"] * sigmoid)

    def _sequence(self, layer_keys: list[str]) -> SavedSequence | None:
        """Returns what was saved of the one sequence that holds the layers, or None if there is none such."""
        matches = [match for key in layer_keys if (match := ELEMENT_VALUE.fullmatch(key))]
        prefixes = {match["sequence"] for match in matches}
        indices = [int(match["index"]) for match in matches]
        sequence = SavedSequence(indices, holds_only_elements=all(name.endswith("net.") for name in prefixes))
        for key in self.arrays:
            match = ELEMENT_VALUE.fullmatch(key)
            if match and match["sequence"] in prefixes and key not in layer_keys:
                self._add_element(sequence, match)
        if len(prefixes) == 1 and len(indices) == len(layer_keys) and indices == sorted(set(indices)):
            return sequence
        if sequence.parts:
            raise self.refusal(
                f"{sequence.parts[0].key} belongs to a lens or an aperture that cannot be placed, since the "
                "layers do not lie in order in one sequence."
            )
        return None

    def _add_element(self, sequence: SavedSequence, match: re.Match[str]) -> None:
        key = match[0]
        attribute, trainable, _ = match["attribute"].partition(TRAINABLE)
        if attribute in UNSUPPORTED:
            raise self.refusal(
                f"{key} belongs to {UNSUPPORTED[attribute]}, which labctl cannot read. Without it the "
                "network would predict otherwise, so it is not imported."
            )
        if trainable and not key.endswith("inner_parameter"):
            return
        index = int(match["index"])
        if attribute == "focal_length":
            sequence.parts.append(SavedPart(key, index, self._bounded(key), is_lens=True))
        elif attribute == "mask" and trainable:
            sequence.layers_left_out.append(index)
        elif attribute == "mask":
            sequence.parts.append(SavedPart(key, index, self.arrays[key], is_lens=False))
