"""Deleting measurements, or only the camera frames that were saved with them."""

from collections.abc import Iterable, Sequence
from functools import partial

from labctl.bench_labels import bench_label
from labctl.campaign.journal import campaign_command
from labctl.campaign.references import measurements_by_campaign
from labctl.errors import LabctlError, did_you_mean
from labctl.housekeeping.deletion import Confirm, Deletion, PlannedDeletion, carry_out
from labctl.housekeeping.own_files import remove_file, size_of
from labctl.store.frames import frames_path
from labctl.store.measurement import MeasurementSummary
from labctl.store.measurement_rows import delete_rows
from labctl.store.measurements import list_measurements, no_measurement_error
from labctl.wording import counted


def delete_measurements(
    ids: int | Iterable[int] = (),
    *,
    mask: str | None = None,
    frames_only: bool = False,
    confirm: Confirm = None,
) -> Deletion:
    """Deletes measurements with their saved frames, all of them or none. Their ids are never used again.

    Args:
        ids: One measurement's id, or several.
        mask: Instead of ids, the name that the measurements have for their mask.
        frames_only: Whether to delete only the camera frames that were saved, and keep the measurements.
        confirm: Is shown what would go, and answers whether to go on. With None, nothing is asked.

    Raises:
        LabctlError: An id is unknown, neither or both of `ids` and `mask` are given, or a measurement belongs
            to a campaign.
    """
    wanted = [ids] if isinstance(ids, int) else list(ids)
    if bool(wanted) == (mask is not None):
        raise LabctlError("Say which measurements to delete: give either their ids or their mask.")
    plan = _plan_frames if frames_only else _plan
    return carry_out(lambda: plan(_chosen(wanted, mask)), confirm)


def remove_measurements(measurements: Sequence[MeasurementSummary]) -> None:
    """Deletes these measurements in one transaction, and then their frames, with no question or check."""
    delete_rows([each.id for each in measurements if each.id is not None])
    _remove_frames(measurements)


def frames_bytes(measurements: Sequence[MeasurementSummary]) -> int:
    """Returns the size of the camera frames that were saved with these measurements."""
    return size_of(frames_path(str(each.uid)) for each in measurements)


def _chosen(ids: list[int], mask: str | None) -> list[MeasurementSummary]:
    if mask is not None:
        chosen = list_measurements(mask)
        if not chosen:
            names = {each.mask for each in list_measurements()}
            raise LabctlError(f"No measurement is of a mask called {mask!r}.{did_you_mean(mask, names)}")
        return chosen
    stored = {each.id: each for each in list_measurements()}
    for measurement_id in ids:
        if measurement_id not in stored:
            raise no_measurement_error(measurement_id)
    return [stored[measurement_id] for measurement_id in sorted(set(ids))]


def _plan(chosen: list[MeasurementSummary]) -> PlannedDeletion:
    ids = {each.id for each in chosen}
    for campaign, taken in measurements_by_campaign().items():
        if shared := taken & ids:
            command = campaign_command("delete", campaign, "--with-measurements")
            raise LabctlError(
                f"Measurement {min(shared)} belongs to campaign {campaign}, whose report needs it. Nothing "
                f"was deleted. To delete the campaign with its measurements, run: {command}"
            )
    consequences = ["Nothing depends on them." if len(chosen) > 1 else "Nothing depends on it."]
    if with_frames := _with_frames(chosen):
        consequences.append(f"The saved frames of {counted(len(with_frames), 'measurement')} go too.")
    deletion = Deletion(tuple(map(_described, chosen)), tuple(consequences), frames_bytes(with_frames))
    return PlannedDeletion(deletion, partial(remove_measurements, chosen), [each.uid for each in chosen])


def _plan_frames(chosen: list[MeasurementSummary]) -> PlannedDeletion:
    with_frames = _with_frames(chosen)
    items = tuple(f"the saved frames of {_described(each)}" for each in with_frames)
    deletion = Deletion(items, ("Every figure and reading stays.",), frames_bytes(with_frames))
    return PlannedDeletion(deletion, partial(_remove_frames, with_frames), [each.uid for each in with_frames])


def _with_frames(measurements: Sequence[MeasurementSummary]) -> list[MeasurementSummary]:
    return [each for each in measurements if frames_path(str(each.uid)).exists()]


def _remove_frames(measurements: Sequence[MeasurementSummary]) -> None:
    for each in _with_frames(measurements):
        remove_file(frames_path(str(each.uid)))


def _described(measurement: MeasurementSummary) -> str:
    bench = bench_label(measurement.bench, measurement.simulated)
    return f"measurement {measurement.id}, of {measurement.mask} on {bench}, from {measurement.taken_at[:10]}"
