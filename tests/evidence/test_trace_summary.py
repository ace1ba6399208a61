"""The summary of a trace agrees with a plain reading of its rows, wherever its batches happen to end."""

import random

import pytest

from campaign.assessment.trace_summary import TraceSummary
from campaign.evidence.records import TraceRow
from monitors.gates import FREE, SWAP


@pytest.mark.parametrize("seed", range(20))
def test_extremes_and_the_first_breach(seed):
    draw, rows, growth = random.Random(seed), [], 0
    for index in range(draw.randint(1, 1500)):
        growth += draw.randint(-9, 10)
        figures = {"swap_used_bytes": 10**6 + growth, "swap_growth_bytes": growth, "oom_kills": 7 + index // 400}
        rows.append(TraceRow(at=str(index), free_percentage=draw.choice([None, *range(20, 90)]), **figures))
    growths = [row.swap_growth_bytes for row in rows]
    frees = [row for row in rows if row.free_percentage is not None]

    summary = TraceSummary(rows, {"max_swap_growth": 300, "min_free_percent": 15})

    assert summary.worst[SWAP] == (max(growths), rows[growths.index(max(growths))])
    assert summary.worst[FREE].row == min(frees, key=lambda row: row.free_percentage)
    assert (summary.first_breach and summary.first_breach[1]) == next(
        (r for r in rows if r.swap_growth_bytes > 300), None
    )
    assert summary.peaks["swap_rise_bytes"] == max(now - min(0, *growths[: n + 1]) for n, now in enumerate(growths))
    assert summary.increase("oom_kills") == (len(rows) - 1) // 400
