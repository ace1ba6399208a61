"""The pieces that the terminal, the page and Markdown each lay out in their own way."""

from typing import NamedTuple

from campaign.views.model.loose import Loose


class Fact(NamedTuple):
    label: str  # at most ten letters, for the terminal's margin
    words: str
    status: str | None = None


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]
    gloss: int | None = None  # a column that only explains, and goes where room is short


class Figure(NamedTuple):
    key: str  # in cases.jsonl and in `performance`
    label: str
    form: str
    gloss: str

    @property
    def name(self) -> str:
        """Within a sentence."""
        return self.label[0].lower() + self.label[1:]

    def show(self, amount: float | None) -> str:
        return "-" if amount is None else self.form.format(amount)


UNKNOWN = "unknown"
MS = "{:,.0f} ms"
FIGURES = {
    figure.key: figure
    for figure in (
        Figure("first_arrival_ms", "First codes", MS, "received, before any decoding"),
        Figure("ttfa_ms", "First audio", MS, "TTFA: the first samples"),
        Figure("audible_ttfa_ms", "First sound", MS, "audible TTFA"),
        Figure("leading_silence_ms", "Leading silence", MS, "audio before the first sound"),
        Figure("playback_start_ms", "Playback start", MS, "the earliest with no gap"),
        Figure("decode_ms_total", "Decoding", MS, "by our client, in all"),
        Figure("total_s", "Whole answer", "{:.2f} s", "from the request to its end"),
        Figure("rtf", "Real-time factor", "{:.3f}", "RTF: under 1 outruns speech"),
        Figure("token_rtf", "Token-derived RTF", "{:.3f}", "by the count of codes"),
    )
}


def sentence(words: str) -> str:
    return words[:1].upper() + words[1:]


def counted(amount: Loose | float, noun: str) -> str:
    number = amount.number if isinstance(amount, Loose) else amount
    return f"{'unknown' if number is None else format(number, ',')} {noun}{'' if number == 1 else 's'}"
