"""`labctl laser off`, which needs neither the lease nor a sound bench file."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from labctl.devices.bench_file import load_bench
from labctl.devices.choice import DEFAULT_BENCH, chosen_bench, standing_choice
from labctl.devices.config import BenchConfig
from labctl.devices.device_set import DeviceSet
from labctl.devices.names import benches_folder, is_same_file, state_folder
from labctl.devices.safety import SafetyMonitor
from labctl.devices.served import ServiceRecord, remembered_services, running_services
from labctl.devices.switch_off_notes import ASKED, leave_note, new_note
from labctl.errors import LabctlError
from labctl.service import messages
from labctl.service.link import ServiceLink, Target
from labctl.service.session import program_name

REMEDY = "Switch the laser off by hand."


@dataclass(frozen=True)
class SwitchOffResult:
    """What became of the light at one service, or at the devices of a bench that has none."""

    bench: str
    simulated: bool
    # Which of "shutter" and "laser" are known to be dark.
    darkened: tuple[str, ...] = ()
    # Why the light may still be on.
    problem: str | None = None


# A service to ask, or a bench whose shutter and laser this process opens itself.
Attempt = ServiceRecord | BenchConfig


def switch_off(bench: str | None = None) -> list[SwitchOffResult]:
    """Closes the shutter and stops the laser of a bench, whoever is using it.

    Args:
        bench: A preset's name or a bench file. By default the chosen bench. If none is chosen, or it is not
            known which one is meant, every bench that is being served from this workspace is darkened.

    Raises:
        LabctlError: The bench file cannot be read, and no service is known that it might stand for.
    """
    with suppress(LabctlError, OSError):
        bench = bench or standing_choice()
    attempts = _attempts_on(bench) if bench else _asking(running_services())
    if not attempts:
        attempts = [load_bench(DEFAULT_BENCH)]
    # Side by side, so that a service which does not answer holds up no other.
    with ThreadPoolExecutor(len(attempts)) as pool:
        pending = [pool.submit(_make, attempt) for attempt in attempts]
        # A campaign may be waiting for a service that is down, and a service may still be opening.
        folders = {state_folder(attempt.name) for attempt in attempts}
        if not bench:
            folders.update(benches_folder().glob("*/"))
        for folder in folders:
            leave_note(folder / ASKED, new_note(program_name()))
    return [each.result() for each in pending]


def _attempts_on(bench: str) -> list[Attempt]:
    running = running_services()
    path = Path(bench).expanduser()
    own = [record for record in running if is_same_file(record.argument, path)]
    remembered = [record for record in remembered_services() if is_same_file(record.argument, path)]
    try:
        config = chosen_bench(bench)
    except (LabctlError, OSError):
        if records := own or remembered or running:
            return _asking(records)
        raise
    own += [record for record in running if record.name == config.name]
    if own and not any(device.address for device in config.devices().values()):
        return _asking(own)
    # A service whose file has since been both moved and changed may be this bench's.
    own += [record for record in running if _file_is_gone(record)]
    if config.service.address:
        coordinator = ServiceRecord.of(config, config.service.address, config.service.server_key)
        return _asking([*own, *remembered, coordinator])
    if own:
        return _asking(own)
    for device in (config.shutter, config.laser):
        if device and device.address:
            own.append(ServiceRecord.of(config, device.address, device.server_key))
    return [*_asking(own), config]


def _file_is_gone(record: ServiceRecord) -> bool:
    path = Path(record.argument)
    return path.is_absolute() and not path.exists()


def _asking(records: list[ServiceRecord]) -> list[Attempt]:
    by_address = {record.service.address: record for record in records}
    return list(by_address.values())


def _make(attempt: Attempt) -> SwitchOffResult:
    return _ask_service(attempt) if isinstance(attempt, ServiceRecord) else _switch_off_directly(attempt)


def _ask_service(record: ServiceRecord) -> SwitchOffResult:
    target = Target(record.service, f"The service of bench {record.name}", REMEDY, record.service.timeout_s)
    try:
        with closing(ServiceLink(target)) as link:
            darkened = link.ask(messages.SwitchOff(asker=program_name())).body.value
    except (LabctlError, OSError) as error:
        return SwitchOffResult(record.name, record.simulated, problem=str(error))
    return SwitchOffResult(record.name, record.simulated, tuple(darkened))


def _switch_off_directly(config: BenchConfig) -> SwitchOffResult:
    """With no service running, as after it was killed, this process opens the shutter and laser itself."""
    sources = {"shutter": config.shutter, "laser": config.laser}
    local = [name for name, device in sources.items() if device and not device.address]
    try:
        with closing(DeviceSet(config, only=local)) as devices:
            darkened = SafetyMonitor(devices).switch_off(program_name())
    except (LabctlError, OSError) as error:
        return SwitchOffResult(config.name, config.simulated, problem=f"{error} {REMEDY}")
    return SwitchOffResult(config.name, config.simulated, tuple(darkened))
