"""Whether a campaign's file, and its bench files, still say what they said when it started."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from labctl.campaign.benches import load_benches
from labctl.campaign.context import JOURNAL
from labctl.campaign.file import CampaignFile, CampaignOptions
from labctl.campaign.journal import Journal
from labctl.devices.config import BenchConfig

MAX_LISTED = 8
# A deadline changes no result.
IGNORED_KEYS = ("timeout_s",)


def contents_of(file: CampaignFile, benches: Iterable[BenchConfig]) -> dict[str, Any]:
    """Returns the settings of `file` and of its `benches` as JSON, without comments, layout or order."""
    contents = {
        "options": _options(file.options),
        "sweeps": {f"sweep {number}": sweep for number, sweep in enumerate(file.sweeps, 1)},
        "benches": _benches(benches),
    }
    return dict(json.loads(json.dumps(contents, default=str)))


def changes_since_start(journal: Journal, file: CampaignFile, default_bench: str | None) -> str:
    """Returns how `file` and its benches differ from what `journal` started with, or "" if they do not.

    `default_bench` is the bench of sweeps that name none. Raises LabctlError if a bench cannot be read.
    """
    stored = journal.campaign().contents
    # Parsed again, so that a setting that a newer labctl has added is no change.
    before = {
        "options": _options(CampaignOptions.parse(stored["options"], JOURNAL)),
        "sweeps": stored["sweeps"],
        "benches": _benches(BenchConfig.parse(bench.config, JOURNAL) for bench in journal.benches()),
    }
    now = contents_of(file, load_benches(file, default_bench).values())
    found: list[str] = []
    for part in before:
        found += _differences(before[part], now[part], prefix="")
    if len(found) > MAX_LISTED:
        found[MAX_LISTED:] = [f"and {len(found) - MAX_LISTED} more"]
    return "; ".join(found)


def _options(options: CampaignOptions) -> dict[str, Any]:
    return options.model_dump(mode="json", exclude={"name"})


def _benches(benches: Iterable[BenchConfig]) -> dict[str, Any]:
    return {f"bench {config.name}": config.portable() for config in benches}


def _differences(before: dict[str, Any], now: dict[str, Any], prefix: str) -> Iterator[str]:
    for key in before | now:
        old = before.get(key)
        new = now.get(key)
        if old == new or key in IGNORED_KEYS:
            continue
        if isinstance(old, dict) and isinstance(new, dict):
            yield from _differences(old, new, f"{prefix}{key}.")
        elif isinstance(old, dict):
            yield f"{prefix}{key} was removed"
        elif isinstance(new, dict):
            yield f"{prefix}{key} was added"
        else:
            yield f"{prefix}{key} was {_shown(old)} and is {_shown(new)}"


def _shown(value: Any) -> str:
    if value is None:
        return "not set"
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    return json.dumps(value, ensure_ascii=False)
