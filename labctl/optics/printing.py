import hashlib

import numpy as np
from numpy.typing import NDArray


def layer_hash(phase_rad: NDArray[np.floating]) -> str:
    """What a bench file calls a layer once it is printed."""
    return hashlib.sha256(phase_rad.astype("<f4").tobytes()).hexdigest()[:16]
