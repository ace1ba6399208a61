"""What `export` prints."""

from typing import Any

from campaign.cli.output import show_lines
from campaign.export.note import Note
from campaign.views.terminal.output import Screen


def show_export(screen: Screen, note: Note) -> None:
    screen.field("Run", note.assessment["run_id"], status=note.assessment["promotion"]["status"])
    show_lines(screen, "Forced", (f"not qualified: {objection}" for objection in note.objections))
    screen.field("Wrote", note.plan.folder, wrap=False)
    screen.field("", ", ".join(note.files))
    show_lines(screen, "Address", filter(None, [note.plan.url]))
    screen.field("Memory", note.limit)
    show_lines(screen, "Note", note.warnings())
    show_lines(screen, "Then", note.install(), wrap=False)
    screen.field("More", "README.md has a request to try, and what the verdict did not judge")


def document_of(note: Note) -> dict[str, Any]:
    return {
        "run_id": note.assessment["run_id"],
        "output": str(note.plan.folder),
        "files": note.files,
        "url": note.plan.url,
        "memory_limit_bytes": note.memory.limit_bytes,
        "secrets": list(note.plan.secrets),
        "forced_despite": note.objections,
        "warnings": list(note.warnings()),
    }
