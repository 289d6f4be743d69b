"""Whether a campaign's file, and its bench files, still say what they said when it started."""

import json
from collections.abc import Iterator
from typing import Any

from labctl.campaign.file import CampaignFile
from labctl.campaign.plan import load_benches

MAX_LISTED = 8


def contents_of(file: CampaignFile) -> dict[str, Any]:
    """As JSON. Comments, layout and the order of keys are no part of it."""
    contents = {
        "options": file.options.model_dump(mode="json", exclude={"name"}),
        "sweeps": {f"sweep {number}": sweep for number, sweep in enumerate(file.sweeps, 1)},
        "benches": {f"bench {config.name}": config.portable() for config in load_benches(file).values()},
    }
    return dict(json.loads(json.dumps(contents, default=str)))


def changes(before: dict[str, Any], now: dict[str, Any]) -> str:
    """Empty if there are none."""
    found = [change for part in before for change in _differences(before[part], now[part], "")]
    return "; ".join(found[:MAX_LISTED]) + f"; and {len(found) - MAX_LISTED} more" * (len(found) > MAX_LISTED)


def _differences(before: dict[str, Any], now: dict[str, Any], prefix: str) -> Iterator[str]:
    for key in before | now:
        old, new = before.get(key), now.get(key)
        if isinstance(old, dict) and isinstance(new, dict):
            yield from _differences(old, new, f"{prefix}{key}.")
        elif isinstance(old, dict) or isinstance(new, dict):
            yield f"{prefix}{key} was {'removed' if isinstance(old, dict) else 'added'}"
        elif old != new:
            yield f"{prefix}{key} was {_shown(old)} and is {_shown(new)}"


def _shown(value: Any) -> str:
    one = value[0] if isinstance(value, list) and len(value) == 1 else value
    return "not set" if value is None else json.dumps(one, ensure_ascii=False)
