"""SVETlANNa: only the masks are saved, usually as the argument of a sigmoid with scale `a` and offset `b`."""

import math
import re
from typing import Any

import numpy as np

from labctl.array_files import Array
from labctl.exchange.mask_files import choose_layers, is_planar
from labctl.exchange.peers.peer import OR_FREE_SPACE, Peer
from labctl.optics.geometry import Geometry

METHODS = ["ASM", "zpASM", "RSC", "zpRSC"]
# Every trainable value has this in its key, followed by "storage", or by "parameter" in older versions.
TRAINABLE = "_svtlnn_inner_"
TRAINABLE_MASK = re.compile(rf".*mask{TRAINABLE}\w+\.inner_parameter")
# A fixed phase mask, or an aperture, in a LinearOpticalSetup.
FIXED_MASK = re.compile(r"(.*\.)?net\.\d+\.mask")
# A value of one element of a sequence, as in "net.3.focal_length".
ELEMENT_VALUE = re.compile(r"(?P<sequence>(.*?\.)?)\d+\.(?P<attribute>[^\d.][^.]*)(\.[^\d].*)?")
# What lenses, apertures and electronic layers store. labctl's model has none of them.
OTHER_ELEMENTS = ("mask", "focal_length", "radius", "height", "width", "weight")


class Svetlanna(Peer):
    """A state dict of SVETlANNa, in the layout of its current or its older versions."""

    name = "SVETlANNa"

    @staticmethod
    def wrote(arrays: dict[str, Array]) -> bool:
        """Returns whether the keys are SVETlANNa's."""
        return any(TRAINABLE in key or FIXED_MASK.fullmatch(key) for key in arrays)

    def read(self) -> None:
        """Sets the layers, passed through their bounds, and refuses a network with other elements."""
        has_trainable_masks = any(TRAINABLE_MASK.fullmatch(key) for key in self.arrays)
        candidates = []
        for key, array in self.arrays.items():
            is_aperture = has_trainable_masks and _looks_like_aperture(array)
            is_fixed_layer = FIXED_MASK.fullmatch(key) and not is_aperture
            if is_planar(array) and (TRAINABLE_MASK.fullmatch(key) or is_fixed_layer):
                candidates.append(key)
        keys = choose_layers(self.path, candidates, self.settings.keys)
        self._require_only_masks(keys)
        for key in keys:
            self.layers.append(self._mask(key))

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
        values = self.arrays[key]
        storage = key.removesuffix("inner_parameter")
        if f"{storage}a" not in self.arrays:
            if _looks_like_aperture(values) and not self.settings.keys:
                raise self.refusal(f"{key} looks like an aperture, which labctl's model does not have.")
            self.units = None
            return values
        span = self.arrays[f"{storage}a"]
        lowest = self.arrays[f"{storage}b"]
        # The value that means 2π, mask_norm, is not saved; only bounds 2π apart give it away.
        if not np.allclose(span, math.tau, rtol=1e-3):
            self.units = None
        sigmoid = (1 + np.tanh(values / 2)) / 2
        return np.asarray(lowest + span * sigmoid)

    def _require_only_masks(self, layer_keys: list[str]) -> None:
        """Refuses elements that lie in one sequence with the layers, and would be lost without a word."""
        sequences = set()
        for key in layer_keys:
            if match := ELEMENT_VALUE.fullmatch(key):
                sequences.add(match["sequence"])
        for key, array in self.arrays.items():
            match = ELEMENT_VALUE.fullmatch(key)
            if match is None or match["sequence"] not in sequences or key in layer_keys:
                continue
            attribute, trainable, _ = match["attribute"].partition(TRAINABLE)
            if attribute not in OTHER_ELEMENTS:
                continue
            # The first is a layer's bounds or a layer left out by --key; the second a fully open aperture.
            if attribute == "mask" and (trainable or (array == 1).all()):
                continue
            element = "an aperture" if _looks_like_aperture(array) else "an element other than a phase layer"
            raise self.refusal(
                f"{key} belongs to {element}, which labctl's model does not have. Without it the network "
                "would predict otherwise, so it is not imported."
            )


def _looks_like_aperture(values: Array) -> bool:
    return values.ndim >= 2 and bool(np.isin(values, (0, 1)).all() and values.any())
