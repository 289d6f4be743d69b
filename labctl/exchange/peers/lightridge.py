"""LightRidge: each module is a hop and then a mask, and stores the FFT of its kernel as `h`."""

from typing import Any

import numpy as np

from labctl.array_files import Array
from labctl.exchange.mask_files import choose_layers
from labctl.exchange.peers.peer import OR_FREE_SPACE, Peer, modules_with
from labctl.optics.geometry import Geometry

METHODS = {
    "Fresnel": {"propagation": "fresnel", "sampling": "transfer-function"},
    "Fresnel2": {"propagation": "fresnel", "sampling": "impulse-response"},
    "Fresnel3": {"propagation": "fresnel", "sampling": "pixel-integrated"},
    "Sommerfeld": {"propagation": "rayleigh-sommerfeld", "sampling": "impulse-response"},
}
# The stock classifier's hop to the detectors, whose phases are stored but never used.
LAST_HOP = "last_diffraction."
KERNELS_AGREE_WITHIN = 0.02


class LightRidge(Peer):
    """A state dict of LightRidge, whose stored kernels tell its method and padding."""

    name = "LightRidge"

    @staticmethod
    def wrote(arrays: dict[str, Array]) -> bool:
        """Returns whether some module stores a kernel beside its phases or drive levels."""
        modules = modules_with(arrays, "h")
        return any(f"{module}phase" in arrays or f"{module}voltage" in arrays for module in modules)

    def read(self) -> None:
        """Sets the layers, and the modules that are hops. The last hop may have no mask."""
        if modules_with(self.arrays, "voltage"):
            raise self.refusal(
                "a codesign network stores drive levels, without its device's phase and amplitude tables. "
                "Look the phases up in your table, save them as an npy, and import that."
            )
        modules = [module for module in modules_with(self.arrays, "h") if f"{module}phase" in self.arrays]
        last = [module for module in modules if module.endswith(LAST_HOP)]
        keys = [f"{module}phase" for module in modules if module not in last]
        self.hops = [key.removesuffix("phase") for key in choose_layers(self.path, keys, self.settings.keys)]
        masks = len(self.hops)
        distances = len(self.settings.distances_m or ())
        if last:
            self.hops.append(last[0])
        elif masks > 1 and distances == masks:
            masks -= 1
        elif distances != masks + 1:
            raise self.refusal(
                f"the file does not say whether the last of its {masks} modules is a mask or only the hop to "
                f"the detectors. Give {masks + 1} distances if it is a mask, and {masks} if not."
            )
        self.layers = [self.arrays[f"{module}phase"] for module in self.hops[:masks]]
        self.geometry = {"readout": "amplitude"}

    def completed(self, geometry: Geometry) -> Geometry:
        """Returns the geometry as it is, or raises LabctlError if it has parts that LightRidge lacks."""
        for key in ("lenses", "irises", "plane_pitches_m", "plane_shapes", "incidence_deg"):
            if getattr(geometry, key) and self.settings.sampling is None:
                raise self.refusal(
                    f"its hops are plain free space, so they cannot have {key}. {OR_FREE_SPACE}"
                )
        return geometry

    def discretisation(self, geometry: Geometry) -> dict[str, Any]:
        """Returns the method that gives the stored kernels, which also checks the geometry typed."""
        named = self.method(list(METHODS))
        stored = [self._kernel(module) for module in self.hops]
        first = self.hops[0]
        padded_side = len(self.arrays[f"{first}h"].squeeze()) // self._oversize(first)
        padding = (padded_side - geometry.shape[0]) // 2
        misfits = {}
        for method in [named] if named else METHODS:
            candidate = geometry.changed(str(self.path), **METHODS[method], padding=padding)
            misfits[method] = _misfit(candidate, stored)
        best = min(misfits, key=lambda method: misfits[method])
        if not misfits[best] < KERNELS_AGREE_WITHIN:
            raise self.refusal(
                f"its stored kernels are not those of {', '.join(misfits)} at this wavelength, pitch and "
                f"distances. Check those three; Fresnel and Sommerfeld also need an even size. "
                f"{OR_FREE_SPACE}"
            )
        return {**METHODS[best], "padding": padding}

    def _oversize(self, module: str) -> int:
        """Fresnel3 alone stores `comp`, and works on a grid of twice the padded size."""
        return 2 if f"{module}comp" in self.arrays else 1

    def _kernel(self, module: str) -> Array:
        """Returns a module's convolution kernel, with the origin at index 0."""
        kernel = np.fft.ifft2(self.arrays[f"{module}h"].squeeze())
        if self._oversize(module) == 1:
            return kernel
        # It is centred, has alternating signs, and is averaged over each pixel's four corners.
        signs = (-1) ** np.arange(len(kernel))
        kernel = np.fft.ifftshift(kernel * np.outer(signs, signs))
        for axis in (0, 1):
            kernel = kernel + np.roll(kernel, 1, axis)
        return kernel


def _misfit(geometry: Geometry, stored: list[Array]) -> float:
    """The largest relative difference between a stored kernel and ours, after the best complex scale."""
    from labctl.optics.kernels import FreeSpaceKernel
    from labctl.optics.system import OpticalSystem

    offsets = np.arange(1 - geometry.shape[0], geometry.shape[0])

    def within_reach(kernel: Array) -> Array:
        return kernel.take(offsets, 0, mode="wrap").take(offsets, 1, mode="wrap").astype(np.complex128)

    misfits = []
    for hop, kernel in zip(OpticalSystem.of(geometry).kernels(), stored, strict=False):
        assert isinstance(hop, FreeSpaceKernel)
        ours = within_reach(np.fft.ifft2(hop.spectrum_2d()))
        theirs = within_reach(kernel)
        scale = np.vdot(ours, theirs) / np.vdot(ours, ours)
        misfits.append(np.linalg.norm(theirs - scale * ours) / np.linalg.norm(theirs))
    return float(np.max(misfits))
