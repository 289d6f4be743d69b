"""Which masks and measurements the workspace's campaigns refer to."""

from collections.abc import Mapping
from contextlib import suppress

from labctl.campaign.journal import Journal
from labctl.store.database import StorageError
from labctl.store.measurement_rows import ids_by_uid
from labctl.store.measurements import measurement_keys

# Resuming tries failed points again, and a drift has unconfirmed points taken again.
UNFINISHED = "state != 'done'"
NEEDED_MASKS = f"""
SELECT json_extract(point, '$.mask') FROM steps WHERE {UNFINISHED}
UNION SELECT adapted_mask FROM steps WHERE {UNFINISHED} AND adapted_mask NOTNULL
UNION SELECT mask FROM trainings WHERE {UNFINISHED}
UNION SELECT json_extract(value, '$.mask') FROM benches, json_each(candidates)
    WHERE benches.name IN (SELECT bench FROM steps WHERE {UNFINISHED})
"""
NAMES_PARENT = "json_extract(facts, '$.parent') = ?"


class CampaignReferences(Journal):
    """A campaign's journal, seen for what it refers to. Its methods raise StorageError if it is damaged."""

    @classmethod
    def readable(cls) -> list["CampaignReferences"]:
        """Returns every campaign whose journal can be read. No other can be resumed or reported."""
        journals = []
        for journal in cls.in_workspace():
            with suppress(StorageError):
                if journal.is_readable_campaign():
                    journals.append(journal)
        return journals

    def needs_mask(self, name: str) -> bool:
        """Returns whether work that is left, or that has failed, would look for a mask by this name."""
        return any(row[0].casefold() == name.casefold() for row in self._rows(NEEDED_MASKS))

    def measurement_ids(self, ids: Mapping[str, int], keys: Mapping[int, str]) -> set[int]:
        """Returns the stored measurements that it took, given `ids_by_uid` and `measurement_keys`."""
        rows = self._rows("SELECT measurement_uid FROM steps UNION SELECT measurement_uid FROM checks")
        named = {ids[row[0]] for row in rows if row[0] in ids}
        # Only its key tells of a measurement that was taken again, or that labctl 0.1.0 took.
        start = f"{self._campaign_id()}/"
        return named | {measurement_id for measurement_id, key in keys.items() if key.startswith(start)}

    def relabel_parent(self, old: str, new: str) -> None:
        """Makes the points whose mask was adapted from the mask `old` call that `new`."""
        if self._count(f"steps WHERE {NAMES_PARENT}", old):
            self._write(
                f"UPDATE steps SET facts = json_set(facts, '$.parent', ?) WHERE {NAMES_PARENT}", new, old
            )


def measurements_by_campaign() -> dict[str, set[int]]:
    """Returns the ids of the stored measurements that each campaign took, by the campaign's name."""
    journals = CampaignReferences.readable()
    if not journals:
        return {}
    ids = ids_by_uid()
    keys = measurement_keys()
    return {journal.campaign().name: journal.measurement_ids(ids, keys) for journal in journals}
