"""Deleting a campaign."""

from functools import partial
from pathlib import Path

from labctl.analysis.report_folder import MANIFEST, write_report_files
from labctl.campaign.journal import Journal
from labctl.campaign.references import measurements_by_campaign
from labctl.campaign.status import status_of
from labctl.errors import LabctlError
from labctl.housekeeping.deletion import Confirm, Deletion, PlannedDeletion, carry_out
from labctl.housekeeping.measurements import frames_bytes, remove_measurements
from labctl.housekeeping.own_files import remove_file, remove_if_empty, size_of
from labctl.store.database import StorageError
from labctl.store.measurements import list_measurements
from labctl.wording import counted


def delete_campaign(name: str, *, with_measurements: bool = False, confirm: Confirm = None) -> Deletion:
    """Deletes a campaign's journal, and the report that labctl wrote beside it. Its masks and its file stay.

    Args:
        name: The campaign's name. Its journal may be damaged.
        with_measurements: Whether to delete the measurements that it took, too.
        confirm: Is shown what would go and what stays, and answers whether to go on. With None, nothing is
            asked.

    Raises:
        LabctlError: There is no such campaign, or it is running.
    """
    return carry_out(partial(_plan, name, with_measurements), confirm)


def _plan(name: str, with_measurements: bool) -> PlannedDeletion:
    try:
        journal = Journal.existing(name)
        campaign = journal.campaign()
        status = status_of(journal)
    except StorageError as error:
        return _plan_damaged(name, error)
    _require_not_running(journal, campaign.name)
    ids = measurements_by_campaign().get(campaign.name, set())
    taken = [each for each in list_measurements() if each.id in ids]
    going = taken if with_measurements else []
    items = [
        f"campaign {campaign.name}, with {status.done:,} of {counted(status.measurements, 'point')} done"
    ]
    consequences = ["It can no longer be resumed, reported or exported. Its masks and its TOML file stay."]
    if going:
        items.append(f"its {counted(len(going), 'measurement')}")
    elif taken:
        consequences.append(f"Its {counted(len(taken), 'measurement')} will stay.")

    def make() -> None:
        # The journal goes first, so that it never names a measurement that is gone.
        _remove_journal(journal, campaign.name)
        remove_measurements(going)

    deletion = Deletion(tuple(items), tuple(consequences), size_of([journal.path]) + frames_bytes(going))
    return PlannedDeletion(deletion, make, identity=(campaign.id, [each.uid for each in going]))


def _plan_damaged(name: str, error: StorageError) -> PlannedDeletion:
    journal = Journal.called(name)
    if not journal.path.exists():
        raise error
    _require_not_running(journal, name)
    consequences = (str(error), "Its masks and any measurements that it took stay.")
    deletion = Deletion((f"campaign {name}, which cannot be read",), consequences, size_of([journal.path]))
    return PlannedDeletion(deletion, partial(_remove_journal, journal, name), identity=journal.path)


def _require_not_running(journal: Journal, name: str) -> None:
    if journal.is_locked():
        raise LabctlError(f"Campaign {name} is running. Stop it with Ctrl-C in its terminal first.")


def _remove_journal(journal: Journal, name: str) -> None:
    with journal.locked(name):
        _remove_report(journal.folder / "report")
        # The main file goes first. SQLite discards a log that has lost its file, but not the reverse.
        for suffix in ("", "-wal", "-shm"):
            remove_file(journal.path.with_name(journal.path.name + suffix))
    for lock in ("runner.lock", ".journal.lock"):
        remove_file(journal.folder / lock)
    remove_if_empty(journal.folder)


def _remove_report(folder: Path) -> None:
    """Removes the files that are still as a report wrote them, and leaves all others."""
    if not folder.is_dir() or folder.is_symlink():
        return
    names = [path.name for path in sorted(folder.iterdir()) if path.name != MANIFEST]
    write_report_files(folder, dict.fromkeys(names), overwrite=False)
    remove_file(folder / MANIFEST)
    remove_if_empty(folder)
