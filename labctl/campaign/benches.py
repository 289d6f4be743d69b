"""Which benches a campaign file names."""

from labctl.campaign.file import CampaignFile, blaming
from labctl.devices.bench_file import preset_names
from labctl.devices.choice import chosen_bench
from labctl.devices.config import BenchConfig
from labctl.errors import LabctlError


def load_benches(file: CampaignFile, default_bench: str | None = None) -> dict[str | None, BenchConfig]:
    """Returns the benches of `file`, by the words that name them there. None is for sweeps that name none.

    Those get `default_bench`, a preset or a bench file, or else the bench that the user has chosen.

    Raises:
        LabctlError: A bench cannot be read, two share a name, or the user has to choose one first.
    """
    benches: dict[str | None, BenchConfig] = {}
    with blaming(str(file.path)):
        for sweep in file.sweeps:
            if "bench" not in sweep and None not in benches:
                benches[None] = chosen_bench(default_bench)
            for typed in map(str, sweep.get("bench", [])):
                if typed not in benches:
                    is_preset = typed.lower() in preset_names()
                    benches[typed] = chosen_bench(typed if is_preset else file.beside(typed))
    by_name: dict[str, BenchConfig] = {}
    for config in benches.values():
        namesake = by_name.setdefault(config.name.casefold(), config)
        if namesake.portable() != config.portable():
            raise LabctlError(f"{file.path}: two benches are called {config.name}. Give each its own name.")
    return benches
