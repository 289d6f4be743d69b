"""A network's trained numbers behind the camera: where they start, and a linear head fitted by itself."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

from labctl.optics.geometry import Geometry
from labctl.optics.heads.head import relative_amplitudes

StoredElectronics = dict[str, NDArray[np.float32]]

FIRST_VALUES = {"head_bias": 0.0, "pass_gain": 4.0, "pass_threshold": 1.2}
# On features of unit variance, for each image.
RIDGE = 1e-4
MAX_ITERATIONS = 300


def first_electronics(geometry: Geometry, seed: int = 0) -> StoredElectronics:
    """Returns the values from which a network's electronics start to train."""
    rng = np.random.default_rng([seed, 2])
    values = {}
    for name, shape in geometry.electronics_shapes.items():
        if name in FIRST_VALUES:
            values[name] = np.full(shape, FIRST_VALUES[name], np.float32)
        else:
            values[name] = (rng.standard_normal(shape) / math.sqrt(shape[-1])).astype(np.float32)
    return values


def label_weights(labels: NDArray[np.integer], classes: int) -> NDArray[np.float32]:
    """Returns a weight for each class that makes the classes count alike among these labels."""
    counts = np.bincount(labels, minlength=classes)
    return np.asarray(len(labels) / np.count_nonzero(counts) / np.maximum(counts, 1), np.float32)


def fitted_linear_head(
    readings: NDArray[np.floating], labels: NDArray[np.integer], classes: int, balanced: bool = False
) -> StoredElectronics:
    """Returns the linear head with the least cross-entropy on fixed (images, bins) readings.

    If it is to be `balanced`, each class counts alike however many images it has.
    """
    features = relative_amplitudes(readings.astype(np.float64)) - 1
    mean = features.mean(axis=0)
    # Uncorrelated features let the search converge in a few dozen steps.
    variances, directions = np.linalg.eigh(np.cov(features.T))
    whitening = directions / np.sqrt(variances.clip(min=0) + 1e-6)
    inputs = np.column_stack([(features - mean) @ whitening, np.ones(len(features))])
    weights = label_weights(labels, classes)[labels] if balanced else np.ones(len(labels))
    weights = weights / weights.sum()
    rows = np.arange(len(labels))

    def loss_and_gradient(flat: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        log_odds = special.log_softmax(inputs @ flat.reshape(-1, classes), axis=1)
        errors = np.exp(log_odds)
        errors[rows, labels] -= 1
        gradient = (inputs.T @ (errors * weights[:, None])).ravel()
        return RIDGE / 2 * flat @ flat - weights @ log_odds[rows, labels], gradient + RIDGE * flat

    start = np.zeros(inputs.shape[1] * classes)
    options = {"maxiter": MAX_ITERATIONS}
    found = optimize.minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options).x
    layer = found.reshape(-1, classes)
    matrix = (whitening @ layer[:-1]).T
    return {
        "head_weights": matrix.astype(np.float32),
        "head_bias": (layer[-1] - matrix @ mean).astype(np.float32),
    }
