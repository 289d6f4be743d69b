"""Changes to stored measurements, for tidying up. Each is one transaction, and none alters a figure.

Every function raises StorageError if the file of measurements is damaged or cannot be written.
"""

from collections.abc import Collection

from labctl.store.database import writing
from labctl.store.measurement_format import MEASUREMENTS
from labctl.store.measurements import database_path, query_rows


def revision() -> tuple[int, ...]:
    """Returns numbers that change when a measurement is stored or deleted, without reading any."""
    rows = query_rows("SELECT count(*), coalesce(max(id), 0) FROM measurements")
    return tuple(rows[0]) if rows else (0, 0)


def hashes_measured_as(name: str) -> set[str]:
    """Returns the content hash of each mask that has measurements under this name."""
    rows = query_rows("SELECT DISTINCT mask_hash FROM measurements WHERE mask = :name", name=name)
    return {row["mask_hash"] for row in rows}


def names_measured_with(content_hash: str) -> set[str]:
    """Returns every name that measurements have for the mask with this content hash."""
    rows = query_rows("SELECT DISTINCT mask FROM measurements WHERE mask_hash = :hash", hash=content_hash)
    return {row["mask"] for row in rows}


def ids_by_uid() -> dict[str, int]:
    """Returns the id of every stored measurement, by its uid."""
    return {row["uid"]: row["id"] for row in query_rows("SELECT uid, id FROM measurements")}


def benches_by_uid() -> dict[str, str]:
    """Returns the bench of every stored measurement, by its uid."""
    return {row["uid"]: row["bench"] for row in query_rows("SELECT uid, bench FROM measurements")}


def calibrations_measured_with() -> dict[str, list[int]]:
    """Returns the ids of the measurements that were taken with each calibration, by the calibration's id."""
    ids: dict[str, list[int]] = {}
    for row in query_rows("SELECT id, calibration FROM measurements WHERE calibration NOTNULL"):
        ids.setdefault(row["calibration"], []).append(row["id"])
    return ids


def relabel_mask(old: str, content_hash: str, new: str) -> None:
    """Makes the measurements of the mask with this hash and the name `old` call it `new`."""
    if content_hash not in hashes_measured_as(old):
        return
    with writing(database_path(), MEASUREMENTS) as database:
        statement = "UPDATE measurements SET mask = ? WHERE mask = ? AND mask_hash = ?"
        database.execute(statement, (new, old, content_hash))


def delete_rows(ids: Collection[int]) -> None:
    """Deletes these measurements, with the readings that no other shares. No id is ever given out again."""
    if not ids:
        return
    rows = [(measurement_id,) for measurement_id in ids]
    with writing(database_path(), MEASUREMENTS) as database:
        database.executemany("DELETE FROM parts WHERE measurement = ?", rows)
        database.executemany("DELETE FROM measurements WHERE id = ?", rows)
        # The inner query reads only the index of hashes, and so none of the readings.
        database.execute("DELETE FROM blobs WHERE id IN (SELECT id FROM blobs EXCEPT SELECT blob FROM parts)")


def free_bytes() -> int:
    """Returns how much of the file of measurements is empty, since measurements were deleted."""
    rows = query_rows("SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size")
    return int(rows[0][0]) if rows else 0


def compact() -> None:
    """Gives the file's empty space back to the disk. It needs as much room as the file keeps."""
    with writing(database_path(), MEASUREMENTS) as database:
        database.execute("VACUUM")
