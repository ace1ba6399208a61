"""One request as the views keep it, and which of them are worth drawing. Pure."""

from typing import NamedTuple

CASE_FIGURES = (
    "ttfa_ms",
    "audible_ttfa_ms",
    "playback_start_ms",
    "stall_at_ttfa_ms",
    "total_s",
    "audio_s",
    "rtf",
    "server_memory_bytes",
)
STREAM_FIGURES = (
    *("leading_silence_ms", "pieces", "stall_count", "longest_stall_ms", "cost_growth"),
    *("first_arrival_ms", "decode_ms_total", "token_audio_s", "token_rtf", "allocator_peak_bytes", "sample_rate"),
)


class CaseLine(NamedTuple):
    """One request. None is unknown."""

    request_id: str
    case_id: str
    phase: str | None
    category: str | None
    text: str | None
    failure_kind: str | None
    failure_message: str | None
    figures: dict[str, float | None]
    audio: str | None  # the name of a file that a browser can play
    rate_source: str | None = None
    has_chunks: bool = False

    @property
    def came_in_pieces(self) -> bool:
        """Runs from before `pieces` was recorded show it only by a stall."""
        figures = self.figures
        return (figures["pieces"] or 0) > 1 or bool(figures["stall_at_ttfa_ms"] or figures["token_audio_s"])


def worth_drawing(cases: list[CaseLine]) -> list[tuple[str, CaseLine]]:
    """Up to three that came in pieces, the worst first, each with why it was chosen."""
    streamed = [case for case in cases if case.phase == "warm" and case.came_in_pieces and not case.failure_kind]
    if not streamed:
        return []

    def by(figure: str) -> list[CaseLine]:
        return sorted(streamed, key=lambda case: case.figures[figure] or 0)

    stalled, starts = by("stall_at_ttfa_ms")[-1], by("playback_start_ms")
    candidates = [("the most time stalled", stalled)] if stalled.figures["stall_at_ttfa_ms"] else []
    if starts[-1].figures["playback_start_ms"] is not None:
        candidates += [("the stream that started latest", starts[-1]), ("a typical start", starts[len(starts) // 2])]
    chosen: dict[str, tuple[str, CaseLine]] = {}
    for why, case in (*candidates, ("the stream that took longest", by("total_s")[-1])):
        chosen.setdefault(case.request_id, (why, case))
    return list(chosen.values())[:3]
