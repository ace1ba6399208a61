"""What `verify` prints."""

from pathlib import Path

from campaign.custody.results import Verification
from campaign.views.terminal.output import Screen


def show_verification(screen: Screen, result: Verification, path: Path) -> None:
    parts = {
        "Signature": result.signature,
        "Trust": result.trust,
        "Evidence": result.evidence,
        "Verdict": result.verdict,
    }
    for label, check in parts.items():
        first, *more = check.detail.split("\n")
        screen.field(label, first, status=check.status)
        for line in more:
            screen.field("", line, wrap=False)
    if result.superseded and result.superseded != result.verdict.detail:
        screen.field("Note", result.superseded)
    screen.line(f"{path} {_conclusion(result)}", style="green" if result.ok else "red")


def _conclusion(result: Verification) -> str:
    if not result.ok:
        return "does not verify"
    if result.signature_only:
        return "is signed by a trusted key, and its verdict was not checked"
    return "verifies, apart from what was withheld" if result.withheld else "verifies"
