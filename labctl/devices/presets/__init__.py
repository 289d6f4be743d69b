"""The simulated benches that come with labctl, one bench file each."""

from pathlib import Path

PRESETS = Path(__file__).parent


def preset_names() -> list[str]:
    """Returns the names by which `--bench` knows the presets, in alphabetical order."""
    return sorted(path.stem for path in PRESETS.glob("*.toml"))
