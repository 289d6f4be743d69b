"""The newest masks, measurements and campaigns. They are read again only when they have changed."""

from typing import Any

from labctl.bench_labels import bench_label
from labctl.campaign.links import campaigns_by_measurement
from labctl.campaign.status import list_campaigns
from labctl.store.catalogue import list_masks, masks_folder
from labctl.store.measurement_rows import revision
from labctl.store.measurements import list_measurements
from labctl.views.facts import campaign_row, mask_row, measurement_row, without_empty_columns
from labctl.views.networks import network_kind

LISTED = 50
PLOTTED = 2000
CAMPAIGNS = 8


class Workspace:
    """The workspace as the page shows it."""

    def __init__(self) -> None:
        self._masks_changed_ns: int | None = None
        self._mask_rows: list[dict[str, str]] = []
        self._kinds_by_hash: dict[str, str] = {}

    def contents(self, known_version: str | None) -> dict[str, Any]:
        """Returns, as JSON, the campaigns' progress, and the rest unless the page has that version of it."""
        listing = list_campaigns(last=CAMPAIGNS)
        campaigns = []
        troubles = list(listing.unreadable)
        progress = []
        for status in reversed(listing.campaigns):
            campaigns.append({"name": status.name, "row": campaign_row(status)})
            troubles += [f"{bench.name}: {bench.trouble}" for bench in status.benches if bench.trouble]
            progress.append((status.done, [bench.unconfirmed for bench in status.benches]))
        masks_changed_ns = masks_folder().stat().st_mtime_ns if masks_folder().exists() else 0
        version = repr((masks_changed_ns, revision(), progress))
        contents: dict[str, Any] = {"version": version, "campaigns": campaigns, "troubles": troubles}
        if version == known_version:
            return contents
        if masks_changed_ns != self._masks_changed_ns:
            readable = [record for record in list_masks() if "error" not in record]
            rows = [mask_row(record) for record in reversed(readable[-LISTED:])]
            self._mask_rows = without_empty_columns(rows)
            self._kinds_by_hash = {each["content_hash"]: network_kind(each["geometry"]) for each in readable}
            self._masks_changed_ns = masks_changed_ns
        contents["masks"] = self._mask_rows
        return contents | _measurements([status.name for status in listing.campaigns], self._kinds_by_hash)


def _measurements(campaigns: list[str], kinds_by_hash: dict[str, str]) -> dict[str, Any]:
    """Returns the rows of the newest measurements, and the points of the plot of gap against roughness."""
    measurements = list_measurements(last=PLOTTED)
    owners = campaigns_by_measurement(campaigns)
    points = []
    for measurement in measurements:
        if measurement.split != "test" or measurement.adapted:
            continue
        bench = bench_label(measurement.bench, measurement.simulated)
        group = f"{bench}, {measurement.dataset}, corrections: {measurement.corrections}"
        if kind := kinds_by_hash.get(measurement.mask_hash, "masks that are no longer stored"):
            group += f", {kind}"
        point = {
            "mask": measurement.mask,
            "campaign": owners.get(measurement.id),
            "group": group,
            "roughness": measurement.roughness,
            "gap": measurement.gap,
            "interval": measurement.gap_interval,
        }
        points.append(point)
    rows = [measurement_row(measurement) for measurement in reversed(measurements[-LISTED:])]
    return {"measurements": without_empty_columns(rows), "points": points}
