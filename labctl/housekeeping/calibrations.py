"""Deleting the results of calibration steps."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from labctl.devices.adopted import ADOPTED_FILE, DAMAGE, read_adopted
from labctl.devices.names import FOLDER_PREFIX, benches_folder
from labctl.errors import LabctlError, listed
from labctl.housekeeping.deletion import Confirm, Deletion, PlannedDeletion, carry_out
from labctl.housekeeping.own_files import own_pictures, remove_file, size_of
from labctl.store.calibrations import StepResult, foundations, list_results, load_result
from labctl.store.catalogue import readable_masks
from labctl.store.measurement_rows import calibrations_measured_with
from labctl.wording import MOST_NAMED, counted


def delete_calibrations(ids: str | Iterable[str], *, confirm: Confirm = None) -> Deletion:
    """Deletes the results of calibration steps, with their frames and pictures.

    Args:
        ids: One id or several, each of a result or of the calibration that it made.
        confirm: Is shown what would go and what depends on it, and answers whether to go on. With None,
            nothing is asked.

    Raises:
        LabctlError: An id is unknown, or a result is part of the calibration that a bench is using.
    """
    wanted = [ids] if isinstance(ids, str) else list(ids)
    return carry_out(partial(_plan, wanted), confirm)


def results_in_use() -> dict[str, str]:
    """Returns the name of the bench, for each id of a result or a calibration that a bench now rests on."""
    benches: dict[str, str] = {}
    for path in benches_folder().glob(f"{FOLDER_PREFIX}*/{ADOPTED_FILE}"):
        try:
            header, document = read_adopted(path)
            ids = [header.id, *foundations(document)]
        except DAMAGE:
            # The bench sets such a file aside, and so uses no result.
            continue
        benches |= dict.fromkeys(ids, path.parent.name.removeprefix(FOLDER_PREFIX))
    return benches


def files_of(results: Sequence[StepResult]) -> list[Path]:
    """Returns the results' own pictures and then their files, later steps first: the order to delete in."""
    newest_first = sorted(results, key=lambda result: result.created, reverse=True)
    pictures = own_pictures(result.picture for result in results)
    return pictures + [result.file for result in newest_first]


def _plan(ids: list[str]) -> PlannedDeletion:
    found = {result.id: result for result in map(load_result, ids)}
    results = list(found.values())
    in_use = results_in_use()
    for result in results:
        if bench := in_use.get(result.id) or in_use.get(result.calibration):
            raise LabctlError(
                f"Result {result.id} is part of the calibration that bench {bench} is using. Nothing was "
                "deleted. Calibrate that bench again, or first run `labctl calibrations clear` on it."
            )
    files = files_of(results)

    def make() -> None:
        for path in files:
            remove_file(path)

    items = tuple(f"calibration result {result.id}, of bench {result.bench}" for result in results)
    return PlannedDeletion(Deletion(items, _dependents(results), size_of(files)), make, list(found))


def _dependents(results: list[StepResult]) -> tuple[str, ...]:
    ids = {result.id for result in results}
    calibrations = {result.calibration for result in results}
    sentences = []
    masks = [each["name"] for each in readable_masks() if each["origin"].get("calibration") in calibrations]
    if masks:
        sentences.append(
            f"{counted(len(masks), 'adapted mask')} will stay, but will be refused by a bench that has been "
            f"calibrated in full since: {listed(masks, MOST_NAMED)}."
        )
    measured = calibrations_measured_with()
    if count := sum(len(measured.get(calibration, ())) for calibration in calibrations):
        sentences.append(f"{counted(count, 'measurement')} taken with it will stay, with every figure.")
    later = [each.id for each in list_results() if each.id not in ids and ids.intersection(each.depends_on)]
    if later:
        sentences.append(
            f"{counted(len(later), 'later result')} built on it will stay, and can still be used: "
            f"{listed(later, MOST_NAMED)}."
        )
    return tuple(sentences) or ("Nothing depends on it.",)
