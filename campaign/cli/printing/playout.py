"""What `playout` prints."""

from campaign.evidence.chunk_file import PlayoutFigures
from campaign.views.terminal.output import Screen

_COLUMNS = {  # in a table of several records
    "ttfa_ms": "TTFA ms",
    "playback_start_ms": "start ms",
    "stall_count": "stalls",
    "stall_at_ttfa_ms": "stalled ms",
    "rtf": "RTF",
}


def show_figures(screen: Screen, found: PlayoutFigures | list[PlayoutFigures]) -> None:
    """Every figure of one record, or the main figures of several."""
    if isinstance(found, dict):
        screen.table(("Figure", "value"), [(key, _cell(value)) for key, value in found.items() if value is not None])
        return
    rows = []
    for number, figures in enumerate(found, 1):
        name = figures.get("name") or figures.get("case_id") or number
        rows.append([name, *(_cell(figures[key]) for key in _COLUMNS)])
    screen.table(("Record", *_COLUMNS.values()), rows)


def _cell(value: object) -> str:
    if value is None:
        return "-"
    return f"{value:.3f}" if isinstance(value, float) else str(value)
