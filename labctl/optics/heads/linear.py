"""One electronic layer behind the camera."""

from typing import Any

from labctl.optics.heads.head import Head, relative_amplitudes

# With many more, the electronics would hardly need the optics.
MAX_BINS = 100


class LinearLayer(Head):
    """Weighs the roots of all the detectors' readings. Its detectors are called bins."""

    name = "linear"
    detectors_a_class = None

    @staticmethod
    def parameter_shapes(classes: int, detectors: int) -> dict[str, tuple[int, ...]]:
        """Returns the shapes of `head_weights` and `head_bias`."""
        return {"head_weights": (classes, detectors), "head_bias": (classes,)}

    def scores(self, readings: Any) -> Any:
        """Returns each class's weighted sum of how far the bins' relative amplitudes lie from 1."""
        features = relative_amplitudes(readings) - 1
        return features @ self.parameters["head_weights"].T + self.parameters["head_bias"]

    def signal(self, readings: Any, labels: Any) -> Any:
        """Returns the light on all the bins, since every one counts."""
        return readings.sum(1)
