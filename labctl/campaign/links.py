"""Finds a campaign's measurements in the workspace, and never takes another measurement for one of them."""

from collections.abc import Iterable, Sequence

from labctl.campaign.entries import MeasurementLink
from labctl.campaign.journal import Journal
from labctl.errors import LabctlError
from labctl.shell import labctl_command
from labctl.store.database import StorageError
from labctl.store.measurement import MeasurementSummary
from labctl.store.measurements import database_path, list_measurements, measurement_keys


def linked_measurements(journal: Journal, links: Sequence[MeasurementLink]) -> list[MeasurementSummary]:
    """Returns the measurement of each of `links`, which come from `journal`.

    Raises StorageError if one is gone, even if another measurement has been given its id since.
    """
    found = _find(links)
    if len(found) < len(links):
        campaign = journal.campaign()
        again = labctl_command("campaign", "run", campaign.file, f"--name={_free_name(campaign.name)}")
        raise StorageError(
            f"Campaign {campaign.name} took measurements that are no longer in {database_path()}. "
            f"Restore that file from a copy, or measure them again: {again}"
        )
    return found


def require_measurements(journal: Journal) -> None:
    """Raises StorageError unless every point and reference that `journal` names is in the workspace."""
    links = [point.link for point in journal.measured_points()]
    links += [check.link for check in journal.reference_checks()]
    linked_measurements(journal, links)


def campaigns_by_measurement(names: Iterable[str]) -> dict[int | None, str]:
    """Returns the campaign's name for the id of each point that the campaigns in `names` have measured.

    Measurements that are gone, and campaigns that cannot be read, are left out.
    """
    campaigns = {}
    for name in names:
        try:
            links = [point.link for point in Journal.existing(name).measured_points()]
        except LabctlError:
            continue
        for measurement in _find(links):
            campaigns[measurement.id] = name
    return campaigns


def _find(links: Sequence[MeasurementLink]) -> list[MeasurementSummary]:
    stored = {measurement.id: measurement for measurement in list_measurements()}
    keys = measurement_keys() if any(link.uid is None for link in links) else {}
    found = []
    for link in links:
        if link.id not in stored:
            continue
        if link.uid is None:
            is_the_same = keys.get(link.id, "").startswith(link.key_prefix)
        else:
            is_the_same = stored[link.id].uid == link.uid
        if is_the_same:
            found.append(stored[link.id])
    return found


def _free_name(name: str) -> str:
    number = 2
    while Journal.called(f"{name[:90]}-{number}").path.exists():
        number += 1
    return f"{name[:90]}-{number}"
