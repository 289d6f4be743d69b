"""Fifty hard kills of one campaign, and some Ctrl-Cs among them."""

import random

from tests.campaign.kills import drill


def test_fifty_kills_lose_nothing_double_nothing_and_change_no_reading(tmp_path, monkeypatch):
    blows = ["runner"] * 35 + ["server"] * 10 + ["runner, as it starts"] * 5 + ["ctrl-c"] * 5
    random.Random(1).shuffle(blows)
    fell_at = drill(tmp_path, monkeypatch, blows, masks=16, images=200, longest_delay_s=0.15)
    print(f"\n{len(blows)} blows, at (takes, batches): {fell_at}")
    assert len({takes for takes, _ in fell_at}) > 5
    assert sum(batches > 0 for _, batches in fell_at) > 25
