"""A sweep over a token cap: a cap that cuts speech short looks small and quick, so the comparison must say so."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from campaign.custody.verified import VerifiedRun
from campaign.studies.changes import shown
from campaign.studies.cut_short import NAMES_A_CAP, SpokenRun, cut_short, spoken_in
from campaign.studies.sweep.plan import MatrixPoint

_MOST_NAMED = 10


def cut_short_warnings(runs: Sequence[tuple[MatrixPoint, VerifiedRun]]) -> Iterator[str]:
    """Each complete run is held against the highest cap that spoke, with the rest of the matrix the same."""
    alike: dict[tuple[str, str], list[tuple[str, bool, SpokenRun]]] = defaultdict(list)
    for configuration, run in runs:
        for keys, value in configuration.values.items():
            if keys[:2] == ("request", "body") and NAMES_A_CAP.search(keys[-1]) and type(value) in (int, float):
                rest = shown([other for axis, other in configuration.values.items() if axis != keys])
                is_complete = run.assessment["outcome"] == "complete"
                alike[keys[-1], rest].append((configuration.name, is_complete, spoken_in(run.evidence, value)))
    cut: dict[str, dict[str, None]] = defaultdict(dict)
    for (field, _), group in alike.items():
        highest = max((heard for *_, heard in group), key=lambda heard: (bool(heard.seconds()), heard.value))
        for name, is_complete, heard in group:
            if is_complete:
                found = cut_short(field, heard, [highest], is_lowered=heard.value < highest.value)
                cut[name] |= dict.fromkeys(case.case_id for case in found.cut)
    for name, cases in cut.items():
        if cases:
            more = f" and {len(cases) - _MOST_NAMED} more" if len(cases) > _MOST_NAMED else ""
            yield f"{name} cut speech short, which flatters its figures: {', '.join(list(cases)[:_MOST_NAMED])}{more}"
