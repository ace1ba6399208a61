"""A sweep's cells in the foreground."""

import time
from collections.abc import Sequence

from campaign.daemon.room import Room, expected_bytes
from campaign.execution.request import RunRequest
from campaign.studies.foreground import Foreground
from campaign.studies.sweep.journal import Entry, Journal
from campaign.studies.sweep.plan import Cell
from campaign.studies.ticket import News, Ticket, new_ticket_name
from campaign.views.terminal.output import Screen

_POLL_S = 0.1


def announce(screen: Screen, cells: Sequence[Cell], cell: Cell, journal: Journal, where: str = "") -> None:
    """After its entry is added."""
    *earlier, entry = journal.attempts_at(cell)
    again = f"; attempt {entry.attempt}, after {', '.join(other.result for other in earlier)}" if earlier else ""
    screen.line(f"cell {cells.index(cell) + 1} of {len(cells)}: {cell}{where}{again}", style="bold")


def tell_result(screen: Screen, entry: Entry) -> None:
    screen.line(f"{entry}: {entry.result}" + (f"; {entry.note}" if entry.note else ""), style="bold")


def run_here(
    cells: Sequence[Cell], orders: dict[str, RunRequest], journal: Journal, foreground: Foreground, screen: Screen
) -> None:
    with foreground.in_charge():
        for cell in cells:
            if journal.is_finished(cell):
                continue
            _wait_for_room(Room(journal.runs_dir, expected_bytes(cell.configuration.resolved)), foreground, screen)
            if foreground.is_stopping:
                raise KeyboardInterrupt
            ticket = Ticket(new_ticket_name())
            entry = journal.add(cell, ticket=ticket.name)
            journal.save()
            announce(screen, cells, cell, journal)
            _close(journal, entry, ticket, foreground.run(ticket, orders[cell.configuration.sha256]))
            tell_result(screen, entry)
    if foreground.is_stopping:
        raise KeyboardInterrupt


def _wait_for_room(room: Room, foreground: Foreground, screen: Screen) -> None:
    """As a queued job does, or a full disk would spoil every cell that is left."""
    if why := room.why_not():
        screen.line(f"waiting for room: {why}")
    while room.why_not() and not foreground.is_stopping:
        time.sleep(_POLL_S)


def close_abandoned(journal: Journal, screen: Screen) -> None:
    """What an earlier foreground sweep had under way when it was killed, or could not seal."""
    for entry in journal.entries:
        if not entry.ticket or entry.worker:
            continue
        ticket = Ticket(entry.ticket)
        if entry.state == "open" or (entry.state == "lost" and ticket.folder.exists()):
            while ticket.is_going():  # it began to end when that sweep did
                time.sleep(0.1)
            entry.note = entry.note or "the sweep was cut off"
            _close(journal, entry, ticket, ticket.last_news())
            tell_result(screen, entry)


def _close(journal: Journal, entry: Entry, ticket: Ticket, news: News) -> None:
    if news.sealed:
        journal.end(entry, "sealed", news.unsettled, folder=news.sealed)
    elif news.folder:
        journal.end(entry, "lost", None if entry.state == "lost" else "its run is not sealed", folder=news.folder)
        return
    elif news.refusal:
        journal.end(entry, "refused", news.refusal)
    else:
        journal.end(entry, "cancelled", "it ended before any launch")
    ticket.discard()
