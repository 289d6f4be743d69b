"""A bench's calibration as the page shows it, whether or not a service runs."""

from contextlib import suppress
from typing import Any

from labctl.devices.adopted import ADOPTED_FILE
from labctl.devices.config import BenchConfig
from labctl.devices.control import BenchStatus
from labctl.devices.stored_status import stored_status
from labctl.diagnostics.advice import table_advice
from labctl.errors import LabctlError
from labctl.store.calibration import Calibration
from labctl.store.calibrations import StepResult, load_result


def calibration_state(status: BenchStatus, calibration: Calibration) -> dict[str, Any]:
    """Returns, as JSON, the bench's calibration with its steps and its advice, or why it is set aside."""
    described = None
    if calibration.results:
        advice = table_advice(status.config, calibration)
        described = {"id": calibration.id, "steps": _steps(calibration), "advice": advice}
    return {"calibration": described, "calibration_set_aside": status.calibration_set_aside}


class StoredCalibration:
    """The calibration that the workspace keeps for a bench. It is read again only when it has changed."""

    def __init__(self, config: BenchConfig) -> None:
        self._config = config
        self._changed_ns: int | None = None
        self._state: dict[str, Any] = {}

    def state(self) -> dict[str, Any]:
        """Returns what `calibration_state` does, or nothing if the calibration cannot be known here."""
        try:
            path = self._config.state_dir / ADOPTED_FILE
            changed_ns = path.stat().st_mtime_ns if path.exists() else 0
            # A service with an address may run on another PC, which then keeps the calibration.
            if not changed_ns and self._config.service.address:
                return {}
            if changed_ns != self._changed_ns:
                status, document = stored_status(self._config)
                self._state = calibration_state(status, Calibration.from_document(document))
                self._changed_ns = changed_ns
        except (LabctlError, OSError) as error:
            return {"calibration": None, "calibration_set_aside": str(error).removesuffix(".")}
        return self._state


def _steps(calibration: Calibration) -> list[dict[str, Any]]:
    steps = []
    for step, result_id in calibration.results.items():
        steps.append({"step": step, "made": StepResult.time_of(result_id).isoformat()})
        # The results lie on the PC that made them, which may be another.
        with suppress(LabctlError):
            steps[-1] |= load_result(result_id).model_dump(include={"quality", "before", "after"})
    return steps
