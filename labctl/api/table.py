"""Setting up a table: checking it, and finding its detector plane."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass

from labctl.acquire.light import require_laser_on
from labctl.api.benches import BenchLike, config_of, is_open, opened
from labctl.devices.config import BenchConfig
from labctl.devices.control import BenchControl
from labctl.devices.guarded import OpenDevices
from labctl.diagnostics.doctor import check_optically, check_registration
from labctl.diagnostics.findings import Finding
from labctl.diagnostics.focus import Focus, find_focus
from labctl.errors import LabctlError
from labctl.progress import Progress, no_progress
from labctl.service.connection import find_service


@dataclass(frozen=True)
class Checkup:
    """The doctor's findings on one bench, in the order in which they were made."""

    bench: str
    simulated: bool
    findings: tuple[Finding, ...]

    def count(self, verdict: str) -> int:
        """Returns how many findings are "ok", "failed" or "skipped"."""
        return sum(finding.verdict == verdict for finding in self.findings)


def doctor(bench: BenchLike = None, *, progress: Progress = no_progress) -> Checkup:
    """Checks each device and then, through the bench's service, the light.

    Args:
        bench: A preset's name, a bench file, its settings or an open bench. None is the chosen bench.
        progress: Is called with a stage's name, the units done and the units in all.

    Returns:
        One finding for each check. A fault of the table is a finding, and raises nothing.
    """
    config = config_of(bench)
    findings: list[Finding] = []
    if config.simulated or is_open(bench) or find_service(config):
        try:
            with opened(bench, config) as control:
                # One by one, so that a failure keeps what was found before it.
                for finding in _check_served(control, progress):
                    findings.append(finding)
        except LabctlError as error:
            findings.append(Finding("bench", "failed", str(error)))
    else:
        findings += (_open_alone(config, name) for name in config.devices())
        serve = config.command("serve")
        findings.append(
            Finding("light", "skipped", f"Start `{serve}` and run this again for the optical checks.")
        )
    return Checkup(config.name, config.simulated, tuple(findings))


def focus(
    bench: BenchLike = None,
    from_m: float | None = None,
    to_m: float | None = None,
    *,
    home: bool = False,
    progress: Progress = no_progress,
) -> Focus:
    """Moves the camera's stage to the detector plane.

    Args:
        bench: A preset's name, a bench file, its settings or an open bench. None is the chosen bench.
        from_m: Where the search starts, in metres. By default, at the start of the stage's travel.
        to_m: Where it ends. By default, at the end of the travel.
        home: Whether to home the stage first, as a controller needs after power-up.
        progress: Is called with a stage's name, the units done and the units in all.

    Raises:
        LabctlError: The bench has no stage, or there is no focus in that range.
    """
    config = config_of(bench)
    with opened(bench, config) as control:
        require_laser_on(control, config)
        return find_focus(control, from_m, to_m, home=home, progress=progress)


def _described(name: str, identity: dict[str, str]) -> Finding:
    return Finding(name, "ok", ", ".join(f"{key} {value}" for key, value in identity.items()))


def _open_alone(config: BenchConfig, name: str) -> Finding:
    """The service would stop at the first device that fails; this way each is heard."""
    if address := config.devices()[name].address:
        return Finding(name, "skipped", f"It is on another PC, at {address}. The service checks it.")
    try:
        with closing(OpenDevices(config, only=[name])) as devices:
            device = devices.by_name[name]
            device.check()
            return _described(name, device.identity())
    except LabctlError as error:
        return Finding(name, "failed", str(error).removeprefix(f"{name}: "))


def _check_served(control: BenchControl, progress: Progress) -> Iterator[Finding]:
    status = control.status()
    sound = True
    for name in status.config.devices():
        try:
            # An SLM vouches for itself in every acquisition.
            if name not in status.config.slms:
                getattr(control, name).check()
            if name == "laser":
                require_laser_on(control, status.config)
            yield _described(name, status.identities[name])
        except LabctlError as error:
            sound = False
            yield Finding(name, "failed", str(error).removeprefix(f"{name}: "))
    yield check_registration(control)
    if sound:
        yield from check_optically(control, progress)
    else:
        yield Finding("light", "skipped", "The optical checks need every device to work.")
