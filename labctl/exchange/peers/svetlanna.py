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
MASK_KEY = re.compile(r"(.*mask_svtlnn_inner_storage\.)inner_parameter|(?:.*\.)?net\.\d+\.mask")


class Svetlanna(Peer):
    name = "SVETlANNa"

    @staticmethod
    def wrote(arrays: dict[str, Array]) -> bool:
        return any(map(MASK_KEY.fullmatch, arrays))

    def read(self) -> None:
        keys = [key for key, array in self.arrays.items() if MASK_KEY.fullmatch(key) and is_planar(array)]
        for key in choose_layers(self.path, keys, self.settings.keys):
            values, storage = self.arrays[key], key.removesuffix("inner_parameter")
            if f"{storage}a" in self.arrays:
                span, lowest = self.arrays[f"{storage}a"], self.arrays[f"{storage}b"]
                values = lowest + span * (1 + np.tanh(values / 2)) / 2
            elif np.isin(values, (0, 1)).all() and values.any() and not self.settings.keys:
                raise self.refusal(f"{key} looks like an aperture, which labctl's model does not have.")
            # The value that means 2π, mask_norm, is not saved; only bounds 2π apart give it away.
            if not np.allclose(self.arrays.get(f"{storage}a", 0), math.tau, rtol=1e-3):
                self.units = None
            self.layers.append(values)

    def discretisation(self, geometry: Geometry) -> dict[str, Any]:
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
        padding = 0 if method == "ASM" else -(-geometry.shape[0] // 2)
        return {"propagation": "rayleigh-sommerfeld", "sampling": "transfer-function", "padding": padding}
