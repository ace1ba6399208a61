"""What differed between runs besides their arms, and so may explain a difference. Pure."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from campaign.arms.load_plan import phases_of
from campaign.assessment.fingerprint import differences
from campaign.comparison.measures import transcripts_of
from campaign.custody.verified import VerifiedRun
from campaign.evidence.fingerprint import Fingerprint
from campaign.support.hosts import kind_of
from monitors.gates import ALL_GATES
from monitors.sizes import GIB, round_size

Facts = Mapping[str, Any]

_MOST_NAMED = 4
_NOT_IN_AN_ERROR_RATE = ("as_frozen", "flag_rules")


def kind_of_host(run: VerifiedRun) -> str:
    return kind_of(run.evidence.runtime.host)


def differing_conditions(named: Sequence[tuple[str, VerifiedRun]]) -> Iterator[str]:
    """Warnings about the hosts, runtimes, gates, load, recognisers and files that differ between named runs."""
    aspects: dict[str, Callable[[VerifiedRun], Facts | None]] = {
        "hosts": _host,
        "runtimes": _runtime,
        "gates": _gates,
        "load phases, which count in peak memory,": _load,
        "recognisers": _recogniser,
    }
    for aspect, facts_of in aspects.items():
        known = [(name, facts) for name, run in named if (facts := facts_of(run)) is not None]
        if found := list(_differences(known)):
            yield f"the {aspect} differ: {_first_few(found, '; ')}"
    yield from _differing_files(named)


def _differing_files(named: Sequence[tuple[str, VerifiedRun]]) -> Iterator[str]:
    """Name the files that differ between runs of one frozen arm. Other arms are expected to serve other files."""
    first: dict[str, tuple[str, Fingerprint]] = {}
    found: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for name, run in named:
        if fingerprint := run.evidence.fingerprint:
            arm_hash = run.evidence.arm.resolved_tts_configuration_sha256
            base, base_fingerprint = first.setdefault(arm_hash, (name, fingerprint))
            found[base, name] |= dict.fromkeys(differences(base_fingerprint, fingerprint))
    for (base, name), phrases in found.items():
        sides = f"between the runs of {name}" if name == base else f"from {base} to {name}"
        if phrases:
            yield f"the fingerprints differ {sides}: {_first_few(list(phrases), '; ')}"


def _differences(known: Sequence[tuple[str, Facts]]) -> Iterator[str]:
    """Describe each fact that differs, the most shared first. Sides are named again only if they divide anew."""
    sides = None
    for key, _ in Counter(key for _, facts in known for key in facts).most_common():
        holders: dict[str, dict[str, None]] = defaultdict(dict)
        for name, facts in known:
            holders["none" if facts.get(key) is None else str(facts[key])][name] = None
        if len(holders) > 1:
            values = list(holders)
            if sides != list(holders.values()):
                values = [f"{value} ({_first_few(list(names), ', ')})" for value, names in holders.items()]
            yield f"{key} {_first_few(values, ' against ')}"
            sides = list(holders.values())


def _first_few(words: list[str], between: str) -> str:
    more = f" and {len(words) - _MOST_NAMED} more" if len(words) > _MOST_NAMED else ""
    return between.join(words[:_MOST_NAMED]) + more


def _host(run: VerifiedRun) -> Facts:
    host = dict(run.evidence.runtime.host)
    if isinstance(memory := host.pop("memory_bytes", None), int):
        host["memory"] = f"{round(memory / GIB)} GiB"
    sizes = {key: round_size(size) for key, size in host.items() if key.endswith("_bytes") and isinstance(size, int)}
    return host | sizes | {"figures from": "a stand-in" if run.evidence.runtime.stand_in_probe else "the system"}


def _runtime(run: VerifiedRun) -> Facts:
    runtime = run.evidence.runtime
    server = runtime.server or {}
    packages = server.get("packages")
    if not isinstance(packages, dict):
        packages = {}
    return {"campaign": runtime.campaign_version, "Python": server.get("python")} | packages


def _gates(run: VerifiedRun) -> Facts:
    limits = run.evidence.arm.parsed().limits
    return {name: gate.show(limits[name]) if name in limits else "off" for name, gate in ALL_GATES.items()}


def _load(run: VerifiedRun) -> Facts:
    return {"phases": " + ".join(phase.name for phase in phases_of(run.evidence.arm.parsed().load)) or None}


def _recogniser(run: VerifiedRun) -> Facts | None:
    if not (transcripts := transcripts_of(run)):
        return None
    return {key: value for key, value in transcripts.recogniser.items() if key not in _NOT_IN_AN_ERROR_RATE}
