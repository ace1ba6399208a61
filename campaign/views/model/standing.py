"""What must be read with a promotion status, where the run came from, and what came before it."""

import json
from collections import Counter
from collections.abc import Iterator

from campaign.assessment.rules import v2
from campaign.evidence.secrets import RunSecrets
from campaign.views.model.loose import Loose
from campaign.views.model.phrases import Fact, counted
from monitors.gates import GATES

_MOST_NEAR_ATTEMPTS = 5


def beside_the_status(assessment: Loose) -> str:
    """An assessment from before there were policies names none."""
    promotion = assessment["promotion"]
    said = {"policy": "under the {} policy", "winner": "{} is the winner"}
    named = [form.format(name) for key, form in said.items() if (name := promotion[key].text)]
    if caveats := "; ".join(map(str, promotion["caveats"])):  # unlabelled, they read as the reason for the status
        named.append(f"caveats: {caveats}")
    return "; ".join(named)


def blockers_of(assessment: Loose) -> list[Fact]:
    promotion = assessment["promotion"]
    rejected = promotion["rejected_configuration"].text  # all that a hand-written one has
    blockers = [str(words) for words in promotion["blockers"]] or filter(None, [rejected])
    return [Fact("Because" if rejected else "Blocked by", words) for words in blockers]


def not_judged_of(assessment: Loose) -> list[Fact]:
    """What the verdict does not cover, less what its caveats say. A rejection stands whatever else is unknown."""
    promotion = assessment["promotion"]
    if promotion["status"].text in (None, "rejected"):
        return []
    entries = [str(entry) for entry in promotion["not_judged"]]
    if assessment["rules_version"].number == 2:
        entries = list(v2.NOT_JUDGED)
    caveats = tuple(map(str, promotion["caveats"]))
    return [Fact("Not judged", entry) for entry in entries if not entry.endswith(caveats)]


def briefly(assessment: Loose) -> str:
    """For a list of runs: the policy, and the gates that were not in force."""
    policy, states = (
        assessment["promotion"]["policy"].text,
        {"off": "gate off", "not_applicable": "gate not applicable"},
    )
    idle = [
        f"{GATES[name].label} {states[status]}"
        for gate in assessment["resource_gate"]["gates"]
        if (name := str(gate["name"])) in GATES and (status := str(gate["status"])) in states
    ]
    return ", ".join([f"{policy} policy", *idle] if policy else idle)


def overrides_of(assessment: Loose) -> list[str]:
    """All that tells a sweep's runs apart, as they share an arm's name."""
    declared = {"overrides": assessment["declared"]["overrides"].value}
    overrides = Loose(RunSecrets(declared).masked(declared))["overrides"]
    return [
        f"{key} is removed" if value.value is None else f"{key} = {json.dumps(value.value, ensure_ascii=False)}"
        for key, value in overrides.items()
    ]


def origin_of(assessment: Loose) -> Iterator[Fact]:
    yield from (Fact("Overridden", words) for words in overrides_of(assessment))
    if parent := assessment["declared"]["parent_run"].text:
        yield Fact("Parent run", f"{parent}, as the arm declares")
    if sha256 := assessment["fingerprint_sha256"].text:
        covered = assessment["fingerprint"]
        yield Fact(
            "Served", f"fingerprint {sha256[:12]}, of {covered['files']} file(s) and {covered['packages']} package(s)"
        )


def history_of(assessment: Loose) -> Iterator[Fact]:
    same = [attempt for attempt in assessment["earlier_attempts"] if not list(attempt["differences"])]
    if same:
        outcomes = Counter(attempt["outcome"].text or "unsealed" for attempt in same)
        tally = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.items())
        words = f"{counted(len(same), 'earlier run')} of this configuration: {tally}"
        if rejected := [attempt for attempt in same if attempt["promotion"].text == "rejected"]:
            reason = f" ({rejected[-1]['stop_reason']})" if rejected[-1]["stop_reason"].text else ""
            words += f"; {len(rejected)} rejected, last {rejected[-1]['run_id']}{reason}"
        yield Fact("Attempts", words)
    yield from _near_attempts(assessment)
    if (previous := assessment["previous_assessment"])["file"].text:
        yield Fact("Supersedes", f"{previous['file']}, SHA-256 {str(previous['sha256'])[:12]}")


def _near_attempts(assessment: Loose) -> Iterator[Fact]:
    """Earlier runs that differ from this one: for each way of differing, the last rejection or else the last run."""
    by_difference: dict[str, Loose] = {}
    for attempt in sorted(assessment["earlier_attempts"], key=lambda attempt: attempt["promotion"].text == "rejected"):
        if differences := ", ".join(map(str, attempt["differences"])):
            by_difference[differences] = attempt
    for differences, attempt in list(by_difference.items())[-_MOST_NEAR_ATTEMPTS:]:
        status = attempt["promotion"].text or "unsealed"
        yield Fact("Attempts", f"{attempt['run_id']} was {status}; what differs: {differences}")
