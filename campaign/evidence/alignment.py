"""What a CTC model measured of a clip against its text. `assessment/second_opinion.py` makes flags of it."""

from typing import Literal

from pydantic import Field

from campaign.evidence.base import Record
from campaign.speech.findings import Finding

Spelling = Literal["plain", "name", "notation", "beside_notation"]


class TimedWord(Record, frozen=True):
    word: str
    start_s: float
    end_s: float


class Repeat(Record, frozen=True):
    """Words that may have been said again, and the time of their second saying."""

    words: str
    first_said_s: float
    start_s: float
    end_s: float
    gain: float = Field(description="How much better the text fits with them repeated, in nats.")
    misfit: float = Field(description="Of the text with them repeated.")


class Mismatch(Record, frozen=True):
    """A stretch in which the model's letters are not those of any known reading of the text."""

    written: str
    heard: str = Field(description="The model's own spelling.")
    start_s: float
    end_s: float
    place: Literal["start", "middle", "end"]
    spelling: Spelling = Field(
        description="`notation` is a number, a symbol or an abbreviation, and any name beside one."
    )
    letters: int = Field(description="In the reading of `written` that fits best.")
    added: int = Field(description="How many more letters were heard. Negative for fewer.")
    edits: int = Field(description="Letters that differ between that reading and `heard`.")
    lost_at_the_end: int = Field(description="How many of the reading's last letters were not heard.")
    misfit: float = Field(description="How much less likely the model finds that reading than `heard`, in nats.")
    transcribed_misfit: float | None = Field(description="The same, of the recogniser's words if they are others.")
    entropy: float = Field(
        description="Of the model's output in the least certain half second, above the clip's usual, in nats."
    )
    reversed_word: str | None = Field(None, description="A word of the text whose opposite the letters spell.")
    certainty: float | None = Field(None, description="As in a second opinion. Asked only where both models doubt it.")


class Misreading(Record, frozen=True):
    """An amount of money whose letters are nearest to those of a reading with the currency first."""

    written: str
    start_s: float
    end_s: float
    gain: float = Field(description="How much better that fits than the nearest right reading, in nats.")


class SecondOpinion(Record, frozen=True):
    """A finding of the recogniser's, and how well each side of it fits the audio."""

    finding: Finding
    misfit: float = Field(description="Of the text, as in a mismatch.")
    margin: float = Field(description="How much worse the recogniser's words fit, in nats.")
    certainty: float | None = Field(
        None,
        description="How much likelier the recogniser finds its words than the text's. Asked only in a close call.",
    )


class Alignment(Record, frozen=True):
    """A clip's text, aligned to its audio."""

    words: list[TimedWord] = Field(description="Each `word` of the text, with its `start_s` and `end_s`.")
    mismatches: list[Mismatch]
    repeats: list[Repeat]
    misreadings: list[Misreading] = []
    second_opinions: list[SecondOpinion]


class Rehearing(Record, frozen=True):
    """A clip heard again by both models at another speed. Its times are those of the clip as it was played."""

    speed: float
    heard: str
    alignment: Alignment | None
