"""Which benches are being served from this workspace, and where their services listen."""

from contextlib import suppress
from pathlib import Path
from typing import Literal, Self

from filelock import FileLock, Timeout
from pydantic import BaseModel

from labctl.devices.config import BenchConfig, ServiceConfig
from labctl.devices.names import benches_folder
from labctl.files import write_file

RECORD_FILE = "service.json"


class ServiceRecord(BaseModel):
    """All that a client needs to reach a service, with no need of the bench file."""

    version: Literal[1] = 1
    name: str
    # What follows --bench: the bench file's path, or a preset's name.
    argument: str
    simulated: bool
    service: ServiceConfig

    @classmethod
    def of(cls, config: BenchConfig, address: str | None, server_key: str | None) -> Self:
        """Describes a service for the bench `config` that listens at `address`."""
        service = config.service.model_copy(update={"address": address, "server_key": server_key})
        return cls(name=config.name, argument=config.argument, simulated=config.simulated, service=service)


class ServiceSlot:
    """The place of one service in the workspace. Its lock dies with the process, so it is never stale."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._running = FileLock(folder / "service.lock", timeout=0, thread_local=False)

    @classmethod
    def of_bench(cls, config: BenchConfig) -> Self:
        """Returns the slot of `labctl serve` for a whole bench."""
        return cls(config.state_dir)

    @classmethod
    def of_device(cls, config: BenchConfig, name: str) -> Self:
        """Returns the slot of `labctl serve --only` for the device `name`."""
        return cls(config.state_dir / f"device-{name}")

    @classmethod
    def of_command(cls, config: BenchConfig) -> Self:
        """Returns the slot of the service that a command starts for itself on a simulated bench."""
        return cls(config.state_dir / "private")

    @classmethod
    def of_other_pc(cls, config: BenchConfig) -> Self:
        """Returns the slot that only remembers where the bench's service was last reached."""
        return cls(config.state_dir / "remote")

    def turn(self) -> FileLock:
        """Returns the lock to hold around `take` and `publish`, so that no client looks between them."""
        self._folder.mkdir(parents=True, exist_ok=True)
        return FileLock(self._folder / "turn.lock")

    def take(self) -> bool:
        """Marks the service as running until `release`. Returns False if another one is."""
        try:
            self._running.acquire()
        except Timeout:
            return False
        return True

    def release(self) -> None:
        """Marks the service as stopped."""
        self._running.release()

    def is_running(self) -> bool:
        """Returns whether any process has taken the slot."""
        try:
            with self.turn():
                if not self.take():
                    return True
                self.release()
        except PermissionError:
            # Another user's service may be running, and only its record can tell.
            return self.record() is not None
        except OSError:
            # No service can run from a disk that cannot be written to.
            return False
        return False

    def record(self) -> ServiceRecord | None:
        """Returns what was last published here, if anything was."""
        with suppress(OSError, ValueError):
            return ServiceRecord.model_validate_json((self._folder / RECORD_FILE).read_bytes())
        return None

    def publish(self, record: ServiceRecord) -> None:
        """Tells clients where the service listens."""
        if record != self.record():
            write_file(self._folder / RECORD_FILE, record.model_dump_json())


def running_services() -> list[ServiceRecord]:
    """Returns every service that runs from this workspace, those for single devices included."""
    slots = [ServiceSlot(path.parent) for path in sorted(benches_folder().rglob(RECORD_FILE))]
    return [record for slot in slots if slot.is_running() and (record := slot.record())]


def remembered_services() -> list[ServiceRecord]:
    """Returns the services at fixed addresses that clients of this workspace have reached before."""
    slots = [ServiceSlot(folder) for folder in sorted(benches_folder().glob("*/remote"))]
    return [record for slot in slots if (record := slot.record())]
