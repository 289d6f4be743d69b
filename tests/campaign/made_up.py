"""A campaign whose measurements are made up, so that its report's answers are known."""

import labctl
from labctl.campaign.file import read_campaign
from labctl.campaign.journal import Journal
from labctl.campaign.plan import make_plan
from labctl.campaign.runner import start
from labctl.learning.recipes import get_recipe
from labctl.store.measurements import save_measurement
from tests.campaign.rig import campaign_file
from tests.measuring.records import record


class MadeUpCampaign:
    """It needs the fixture `masks`."""

    def __init__(self, folder, name="study", points=1):
        self.journal = Journal.called(name)
        self.mask = labctl.load_mask("m0")
        start(self.journal, name, make_plan(read_campaign(campaign_file(folder, mask="m0", repeats=points))))

    def add(self, size, geometry=None, facts=(), **changes):
        """Measures the next point, with a `roughness_weight` of `size` and 1,000 times that roughness."""
        values = {
            "mask": "m0",
            "mask_hash": str(size) if size else self.mask.content_hash,
            "bench": "table",
            "dataset": "own",
            "corrections": "none",
            "roughness": 1e3 * size,
            "sim_accuracy": 0.9,
            "provenance": {"geometry": (geometry or self.mask.geometry).model_dump(mode="json")},
        }
        stored = save_measurement(record(**values | changes))
        settings = get_recipe("roughness", roughness_weight=size).model_dump(mode="json", exclude={"name"})
        known = {"two_pi_jumps": 0, "margin": 0.5, "twin_gap": None, "recipe": "roughness", "seed": 0}
        known |= {"settings": settings, "roughness_before_two_pi": None, "model_accuracy": 0.9}
        self.journal.end_point(self.journal.next_point("table"), stored, known | dict(facts), 1)
