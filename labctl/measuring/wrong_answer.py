"""An image that a bench got wrong, with the pictures that show why."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from labctl.store.frames import SavedFrame


@dataclass(frozen=True, eq=False, kw_only=True)
class WrongAnswer:
    """One wrong answer of a measurement. Classes are numbers, which index the measurement's `class_names`.

    A picture is None if it cannot be had, and `notes` then says why.

    Attributes:
        position: The image's row in the measurement's arrays, counted from 0.
        name: Its file below the dataset's folder, or else its place in the dataset.
        label: Its true class.
        sim_prediction: The model's answer. The model of an adapted mask is its twin.
        bench_prediction: The bench's answer.
        image: Its (height, width) grey levels, from 0 to 255.
        model_plane: The (rows, columns) intensity on each output neuron, in the model.
        frame: The camera's frame that gave the bench's answer. With passes, it and `model_plane` are those
            of the last pass.
        notes: Sentences that say why a picture is missing.
    """

    position: int
    name: str
    label: int
    sim_prediction: int
    bench_prediction: int
    image: NDArray[np.uint8] | None
    model_plane: NDArray[np.float32] | None
    frame: SavedFrame | None
    notes: tuple[str, ...] = ()
