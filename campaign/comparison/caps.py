"""Warns of a configuration whose token cap cut speech short, as it looks small and quick for it. Pure."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import reduce
from operator import getitem
from typing import Any

from campaign.arms.layers import Keys, leaves
from campaign.comparison.cut_short import NAMES_A_CAP, SpokenRun, cut_short, spoken_in
from campaign.custody.verified import VerifiedRun
from campaign.support.validation import first_few

_MOST_NAMED = 10


def cut_short_warnings(named: Sequence[tuple[str, VerifiedRun]]) -> Iterator[str]:
    """Holds each complete run against the highest cap that spoke, among runs that differ in nothing else."""
    cut_cases: dict[str, dict[str, None]] = defaultdict(dict)  # by name, as an ordered set
    for (cap, _), group in _differing_only_in_a_cap(named).items():
        if len({value for _, _, value in group}) == 1:
            continue
        spoken: list[SpokenRun] = [spoken_in(run.evidence, value) for _, run, value in group]
        highest = max(spoken, key=lambda each: (bool(each.seconds()), each.value))
        for (name, run, value), said in zip(group, spoken, strict=True):
            if run.assessment["outcome"] == "complete":
                found = cut_short(cap, said, [highest], is_lowered=value < highest.value)
                cut_cases[name] |= dict.fromkeys(case.case_id for case in found.cut)
    for name, cases in cut_cases.items():
        if cases:
            yield f"{name} cut speech short, which flatters its figures: {first_few(list(cases), _MOST_NAMED)}"


def _differing_only_in_a_cap(
    named: Sequence[tuple[str, VerifiedRun]],
) -> dict[tuple[str, str], list[tuple[str, VerifiedRun, float]]]:
    """Groups the runs, each with its cap's value, by the cap's name and the rest of the configuration."""
    groups = defaultdict(list)
    for name, run in named:
        table: Any = run.evidence.arm.configuration | {"vars": run.evidence.runtime.variables}
        settings: dict[Keys, Any] = {keys: reduce(getitem, keys, table) for keys in leaves(table)}
        for keys, value in settings.items():
            if keys[:2] == ("request", "body") and NAMES_A_CAP.search(keys[-1]) and type(value) in (int, float):
                rest = json.dumps(sorted(item for item in settings.items() if item[0] != keys))
                groups[keys[-1], rest].append((name, run, value))
    return groups
