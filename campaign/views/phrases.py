"""The pieces that the terminal, the page and Markdown each lay out in their own way."""

from typing import NamedTuple

from campaign.views.loose import Loose


class Fact(NamedTuple):
    label: str  # at most ten letters, for the terminal's margin
    words: str
    status: str | None = None


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]


class Figure(NamedTuple):
    key: str  # in cases.jsonl and in `performance`
    label: str
    form: str

    def show(self, amount: float | None) -> str:
        return "-" if amount is None else self.form.format(amount)


MS = "{:,.0f} ms"
FIGURES = {
    figure.key: figure
    for figure in (
        Figure("first_arrival_ms", "First codes", MS),
        Figure("ttfa_ms", "First audio", MS),
        Figure("audible_ttfa_ms", "First sound", MS),
        Figure("leading_silence_ms", "Leading silence", MS),
        Figure("playback_start_ms", "Playback start", MS),
        Figure("decode_ms_total", "Decoding, in all", MS),
        Figure("total_s", "Whole answer", "{:.2f} s"),
        Figure("rtf", "Real-time factor", "{:.3f}"),
        Figure("token_rtf", "Token-derived RTF", "{:.3f}"),
    )
}


def counted(amount: Loose | float, noun: str) -> str:
    number = amount.number if isinstance(amount, Loose) else amount
    return f"{'unknown' if number is None else format(number, ',')} {noun}{'' if number == 1 else 's'}"
