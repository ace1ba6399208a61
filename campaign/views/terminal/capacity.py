"""The result of `campaign size` on a terminal, with a bar of memory for each probe."""

from campaign.views.model.capacity import CapacityView, capacity_facts, ladders_of
from campaign.views.terminal.output import Screen
from campaign.views.terminal.progress import bar
from campaign.views.text import amount
from monitors.gates import SERVER

_BAR_CELLS = 30
_COLOURS = {"correct": "cyan", "gave_way": "red"}


def show_capacity(screen: Screen, capacity: CapacityView) -> None:
    """Prints the chart, and then the edges."""
    most_bytes = max((probe.memory_bytes or 0 for probe in capacity.probes), default=0)
    for ladder in ladders_of(capacity):
        screen.line()
        screen.line(f"Memory by {ladder.across}, {ladder.title}", style="dim")
        for level, probe in ladder.steps:
            colour = _COLOURS.get(probe.status, "yellow")
            share = (probe.memory_bytes or 0) / (most_bytes or 1)
            screen.spans(
                [
                    (f"{level:>9,}  ", ""),
                    *bar(share, _BAR_CELLS, colour, unicode=screen.draws_unicode),
                    (f"{amount(probe.memory_bytes, SERVER):>12}  ", ""),
                    ("" if probe.status == "correct" else probe.result, colour),
                ]
            )
    screen.line()
    screen.facts(capacity_facts(capacity))
