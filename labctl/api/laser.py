"""Switching a bench's laser, and ending the latch of its interlock."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from labctl.api.benches import BenchLike, config_of, opened
from labctl.bench_labels import bench_label
from labctl.errors import LabctlError
from labctl.service.switch_off import SwitchOffResult, switch_off


@dataclass(frozen=True, kw_only=True)
class LaserState:
    """Whether a bench's laser is emitting, and the power in watts that it is set to."""

    bench: str
    simulated: bool
    is_on: bool
    power_w: float


def laser(bench: BenchLike = None, *, switch_on: bool = False, power_w: float | None = None) -> LaserState:
    """Returns the state of a bench's laser, after setting its power and switching it on if you ask for that.

    To switch it off, call `laser_off`.

    Args:
        bench: A preset's name, a bench file, its settings or an open bench. None is the chosen bench.
        switch_on: Whether to start its emission. False leaves it as it is.
        power_w: The power in watts, up to the bench file's `max_power_mw`. None leaves it as it is.

    Raises:
        LabctlError: The bench has no laser, the power is too high, or the interlock is latched.
    """
    config = config_of(bench)
    with opened(bench, config) as control:
        if control.laser is None:
            raise LabctlError(f"Bench {config.name} has no [laser].")
        if power_w is not None:
            control.laser.set_power(power_w)
        if switch_on:
            control.laser.set_emission(True)
        return LaserState(
            bench=config.name,
            simulated=config.simulated,
            is_on=control.laser.is_emitting(),
            power_w=control.laser.power_setpoint_w(),
        )


def laser_off(bench: BenchLike = None) -> list[SwitchOffResult]:
    """Closes a bench's shutter and stops its laser, whoever holds it, and returns what was darkened.

    With no bench given or chosen, it darkens every bench that is being served from this workspace.

    Raises:
        LabctlError: The light of a bench may still be on.
    """
    if isinstance(bench, str | Path):
        results = switch_off(str(bench))
    else:
        results = switch_off(None if bench is None else config_of(bench).argument)
    require_dark(results)
    return results


def require_dark(results: Sequence[SwitchOffResult]) -> None:
    """Raises LabctlError, with each cause, if the light of any of these benches may still be on."""
    problems = [f"Bench {result.bench}: {result.problem}" for result in results if result.problem]
    for result in without_switches(results):
        if not result.simulated:
            problems.append(f"{no_switch_note(result)} Switch its light off by hand.")
    if problems:
        raise LabctlError(" ".join(problems))


def without_switches(results: Sequence[SwitchOffResult]) -> list[SwitchOffResult]:
    """Returns the results of those benches that have neither a laser nor a shutter."""
    darkened = {result.bench for result in results if result.darkened}
    return [result for result in results if not result.problem and result.bench not in darkened]


def no_switch_note(result: SwitchOffResult) -> str:
    """Returns the sentence that says of a bench that it has neither a laser nor a shutter."""
    label = bench_label(result.bench, result.simulated)
    return f"Bench {label} has no [laser] or [shutter] that labctl could switch."


def clear_interlock(bench: BenchLike = None) -> str | None:
    """Ends the latch of an interlock or key trip, and returns what had tripped, if anything had.

    Call it only once a person has made the table safe, and never to retry. The laser stays off.

    Raises:
        LabctlError: The cause of the trip is still there.
    """
    with opened(bench, config_of(bench)) as control:
        tripped = control.status().interlock
        control.clear_interlock()
    return tripped
