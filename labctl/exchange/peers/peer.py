"""What the importer needs to know of a simulator."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar

from labctl.array_files import Array
from labctl.errors import LabctlError, did_you_mean
from labctl.exchange.import_settings import ImportSettings, Units
from labctl.optics.geometry import Geometry

OR_FREE_SPACE = (
    "To import it under true free space instead, where it may predict otherwise, add --sampling band-limited."
)


class Peer(ABC):
    """A network that another simulator saved. Each simulator has one subclass.

    Args:
        path: The file, for messages.
        arrays: The state dict's arrays by key.
        settings: What the user stated.

    Raises:
        LabctlError: labctl's model cannot reproduce the network.
    """

    name: ClassVar[str]

    def __init__(self, path: Path, arrays: dict[str, Array], settings: ImportSettings) -> None:
        self.path = path
        self.arrays = arrays
        self.settings = settings
        self.layers: list[Array] = []
        self.units: Units | None = "radians"
        # Geometry settings that the file, or the simulator's defaults, give.
        self.geometry: dict[str, Any] = {}
        self.read()

    @staticmethod
    @abstractmethod
    def wrote(arrays: dict[str, Array]) -> bool:
        """Returns whether a state dict's keys are this simulator's."""

    @abstractmethod
    def read(self) -> None:
        """Sets `layers`, `units` and `geometry`."""

    @abstractmethod
    def discretisation(self, geometry: Geometry) -> dict[str, Any]:
        """Returns the `propagation`, `sampling` and `padding` that reproduce the simulator."""

    def completed(self, geometry: Geometry) -> Geometry:
        """Returns the geometry with the file's lenses and irises, which are placed by its distances.

        Raises LabctlError for a geometry that the file contradicts.
        """
        return geometry

    def method(self, known: list[str]) -> str | None:
        """Returns the method that the user named, as `known` spells it, or None if none was named.

        Raises LabctlError for a method that is not among the `known`.
        """
        given = self.settings.method
        if given is None:
            return None
        for name in known:
            if name.lower() == given.lower():
                return name
        raise LabctlError(f"{self.name} has no method {given!r}.{did_you_mean(given, known)}")

    def refusal(self, cause: str) -> LabctlError:
        """Returns the error that names the file, the simulator and the `cause`."""
        return LabctlError(f"{self.path}, from {self.name}: {cause}")


def modules_with(arrays: dict[str, Array], attribute: str) -> list[str]:
    """Returns the prefix, with its dot, of each module that has the attribute."""
    return [key.removesuffix(attribute) for key in arrays if key.rpartition(".")[2] == attribute]
