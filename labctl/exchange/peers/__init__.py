"""State dicts of other simulators, and the settings under which labctl's model gives their predictions."""

from pathlib import Path

from labctl.array_files import Array
from labctl.exchange.import_settings import ImportSettings
from labctl.exchange.peers.lightridge import LightRidge
from labctl.exchange.peers.peer import Peer
from labctl.exchange.peers.svetlanna import Svetlanna
from labctl.exchange.peers.torchoptics import TorchOptics

__all__ = ["Peer", "recognise"]


def recognise(path: Path, arrays: dict[str, Array], settings: ImportSettings) -> Peer | None:
    """Returns the network in a state dict's arrays if a known simulator wrote them, and otherwise None.

    Raises LabctlError if the simulator is known, but labctl cannot reproduce this network.
    """
    for peer in (LightRidge, TorchOptics, Svetlanna):
        if peer.wrote(arrays):
            return peer(path, arrays, settings)
    return None
