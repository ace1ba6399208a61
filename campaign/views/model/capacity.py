"""The result of `campaign size`, in words, and as series of memory against length and against listeners."""

from collections.abc import Iterator
from typing import NamedTuple

from campaign.assessment.capacity.section import rounded_up
from campaign.views.model.tolerant import Number, Tolerant, Words, YesOrNo
from campaign.views.text import UNKNOWN, Fact, TextTable, amount, counted
from monitors.gates import SERVER

_EDGES = {
    "unpunctuated": ("Length", "without punctuation"),
    "punctuated": ("Length", "with punctuation"),
    "listeners": ("Listeners", "at the longest text"),
    "listeners_on_sentences": ("Listeners", "at one sentence"),
}


class SizeProbeView(Tolerant, frozen=True):
    name: str = UNKNOWN
    characters: Number = None
    punctuated: YesOrNo = None
    listeners: Number = None
    is_repeat: YesOrNo = None
    status: str = UNKNOWN
    kind: str = UNKNOWN
    message: str | None = None
    memory_bytes: Number = None

    @property
    def result(self) -> str:
        """Like `correct`, or `gave way (gate)`."""
        return self.status if self.status == "correct" else f"{self.status.replace('_', ' ')} ({self.kind})"


class EdgeView(Tolerant, frozen=True):
    held: SizeProbeView | None = None
    beyond: SizeProbeView | None = None


class CapacityView(Tolerant, frozen=True):
    summary: str = UNKNOWN
    text_characters: Number = None
    listeners: Number = None
    memory_bytes: Number = None
    at_least: list[Words] = []
    edges: dict[str, EdgeView] = {}
    repeated: YesOrNo = None
    finished: YesOrNo = None
    launches: Number = None
    probes: list[SizeProbeView] = []


class Ladder(NamedTuple):
    """Probes that differ only in their length, or only in their listeners. Lightest first."""

    across: str  # characters or listeners
    title: str
    steps: list[tuple[float, SizeProbeView]]


def ladders_of(capacity: CapacityView) -> list[Ladder]:
    """The two ladders of length, and one of listeners for each length at which several were tried."""
    probes = [probe for probe in capacity.probes if not probe.is_repeat or probe.status == "gave_way"]
    ladders = []
    for punctuated, title in ((False, "without punctuation"), (True, "with punctuation")):
        alone = [probe for probe in probes if probe.listeners == 1 and probe.punctuated is punctuated]
        ladders.append(_ladder("characters", title, alone))
    crowded = [probe for probe in probes if (probe.listeners or 0) > 1]
    for characters in sorted({probe.characters for probe in crowded if probe.characters}, reverse=True):
        alike = [probe for probe in crowded if probe.characters == characters]
        kind = (characters, alike[0].punctuated, 1)
        alone = [probe for probe in probes if (probe.characters, probe.punctuated, probe.listeners) == kind]
        ladders.append(_ladder("listeners", f"at {counted(characters, 'character')}", alone + alike))
    return [ladder for ladder in ladders if ladder.steps]


def _ladder(across: str, title: str, probes: list[SizeProbeView]) -> Ladder:
    steps = [(level, probe) for probe in probes if (level := getattr(probe, across) or 0) >= 1]
    return Ladder(across, title, sorted(steps, key=lambda step: step[0]))


def probe_table(capacity: CapacityView) -> TextTable | None:
    """A row for each probe, by ladder."""
    rows = [
        [probe.name, amount(probe.memory_bytes, SERVER), probe.result]
        for probe in dict.fromkeys(probe for ladder in ladders_of(capacity) for _, probe in ladder.steps)
    ]
    return TextTable(["Probe", "memory", "result"], rows) if rows else None


def capacity_facts(capacity: CapacityView) -> Iterator[Fact]:
    """Each edge, with what lies beyond it."""
    for name, (label, title) in _EDGES.items():
        if edge := capacity.edges.get(name):
            across, noun = ("characters", "character") if label == "Length" else ("listeners", "listener")
            yield Fact(label, f"{title}: {_held(edge, across, noun)}; {_beyond(edge, across)}")
    again = ", and the result was shown again on a fresh server" if capacity.repeated else ""
    launches = "1 launch" if capacity.launches == 1 else f"{capacity.launches} launches"
    yield Fact("Search", f"{counted(len(capacity.probes), 'probe')} in {launches}{again}")


def _held(edge: EdgeView, across: str, noun: str) -> str:
    if edge.held is None:
        return "nothing was correct" if across == "characters" else "1 listener"
    memory = f" in {rounded_up(edge.held.memory_bytes)}" if edge.held.memory_bytes else ""
    return counted(getattr(edge.held, across), noun) + memory


def _beyond(edge: EdgeView, across: str) -> str:
    if edge.beyond is None:
        return "nothing gave way"
    level = getattr(edge.beyond, across) or 0
    lead = f"at {level:,}," if edge.beyond.status == "gave_way" else f"{level:,} is undecided:"
    return f"{lead} {edge.beyond.message}"
