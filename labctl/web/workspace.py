"""The newest masks, measurements and campaigns. They are read again only when they have changed."""

from typing import Any

from labctl.campaign.journal import Journal
from labctl.campaign.status import status_of
from labctl.store.catalogue import list_masks, masks_folder
from labctl.store.measurements import list_measurements
from labctl.views.facts import campaign_row, mask_row, measurement_row

LISTED, PLOTTED, CAMPAIGNS = 50, 2000, 8


class Workspace:
    def __init__(self) -> None:
        self._masks: tuple[int | None, list[dict[str, str]]] = (None, [])

    def contents(self, known_version: str | None) -> dict[str, Any]:
        """The campaigns' progress, and the rest unless the page has it already."""
        journals = Journal.all()[::-1][:CAMPAIGNS]
        statuses = list(map(status_of, journals))
        campaigns = [
            {
                "name": each.name,
                "row": campaign_row(each),
                "troubles": [f"{bench.name}: {bench.trouble}" for bench in each.benches if bench.trouble],
            }
            for each in statuses
        ]
        changed = masks_folder().stat().st_mtime_ns if masks_folder().exists() else 0
        last = [each.id for each in list_measurements(last=1)]
        progress = [(each.done, [bench.unconfirmed for bench in each.benches]) for each in statuses]
        if (version := repr((changed, last, progress))) == known_version:
            return {"version": version, "campaigns": campaigns}
        if changed != self._masks[0]:
            readable = [record for record in list_masks() if "error" not in record]
            self._masks = changed, list(map(mask_row, readable[::-1][:LISTED]))
        measurements = list_measurements(last=PLOTTED)
        owners = {
            row[0]: status.name
            for journal, status in zip(journals, statuses, strict=True)
            for row in journal.rows("SELECT measurement FROM steps WHERE measurement NOTNULL")
        }
        return {
            "version": version,
            "campaigns": campaigns,
            "masks": self._masks[1],
            "measurements": list(map(measurement_row, measurements[::-1][:LISTED])),
            "points": [
                {
                    "mask": each.mask,
                    "campaign": owners.get(each.id),
                    "group": f"{each.bench}{' (simulated)' * each.simulated}, {each.dataset}, "
                    f"corrections: {each.corrections}",
                    "roughness": each.roughness,
                    "gap": each.gap,
                    "interval": each.gap_interval,
                }
                for each in measurements
                if each.split == "test" and not each.adapted
            ],
        }
