"""`listeners.json`: the names behind a step's pseudonyms, and their notes. It is private, and no verdict needs it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pydantic import Field

from campaign.evidence import records
from campaign.evidence.base import Record
from campaign.evidence.bundle import open_bundle
from campaign.evidence.reader import read_document
from campaign.evidence.records import steps_among
from campaign.evidence.steps import Listening, name_key, pseudonym, pseudonyms_for_format_1


class Note(Record, frozen=True):
    listener: str
    case_id: str
    text: str  # replaces that listener's earlier note on the case; empty if they deleted it


class ListenerDetails(Record, frozen=True):
    format_version: Literal[1] = 1
    salt: str = Field(description="The file's hash is published, and would otherwise confirm a guess at a name.")
    names: dict[str, str] = Field(description="The name behind each pseudonym.")
    notes: list[Note] = Field([], description="Each new note's `listener`, `case_id` and `text`.")
    seed: str | None = None  # of a poll that withholds it


@dataclass
class Roster:
    """Who a run's listeners are, and what they wrote."""

    names: dict[str, str] = field(default_factory=dict)  # by pseudonym
    notes: dict[tuple[str, str], str] = field(default_factory=dict)  # by pseudonym and case

    def name_of(self, listener: str) -> str:
        """The name behind a pseudonym. One that is not known stands for itself."""
        return self.names.get(listener, listener)

    def pseudonym_of(self, name: str) -> str | None:
        return next((known for known, other in self.names.items() if name_key(other) == name_key(name)), None)

    def enrol(self, name: str) -> str:
        """The name's pseudonym, which is the next free one if it has none yet."""
        known = self.pseudonym_of(name) or pseudonym(len(self.names) + 1)
        self.names.setdefault(known, name)
        return known


def read_roster(folder: Path) -> Roster:
    """Gathers names and notes from every step of a run. A pseudonym whose name was withheld stands for itself."""
    roster = Roster()
    with open_bundle(folder) as bundle:
        steps = {
            step: read_document(bundle, f"{step}/{records.LISTENING}", Listening)
            for step in steps_among(bundle.names)
            if f"{step}/{records.LISTENING}" in bundle.names
        }
        renamed = pseudonyms_for_format_1(steps.values())
        for step, record in steps.items():
            private = f"{step}/{records.LISTENERS}"
            if record.format_version == 1:
                names = {renamed[name_key(name)]: name for name in record.listeners}
                notes = {(renamed[name_key(r.listener)], r.case_id): r.note for r in record.reviews if r.note}
            elif private in bundle.names:
                details = read_document(bundle, private, ListenerDetails)
                names = details.names
                notes = {(note.listener, note.case_id): note.text for note in details.notes}
            else:
                names = {listener: listener for listener in record.listeners}
                notes = {}
            roster.names = names | roster.names
            roster.notes |= notes
    return roster
