"""What `show` and `watch` print of a sealed run."""

from pathlib import Path

from campaign.cli.output import Output
from campaign.evidence.runs import load_assessment
from campaign.views.model.superseded import later_verdict
from campaign.views.terminal.verdict import show_verdict


def show_assessment(output: Output, path: Path) -> None:
    """Print a run's verdict. As JSON it is the signed document, so word of a later verdict goes to stderr."""
    assessment = load_assessment(path)
    if not output.as_json:
        show_verdict(output.out, assessment, path)
        return
    later = later_verdict(path, assessment.get("run_id"))
    output.json(assessment)
    if later:
        output.warn(later.notice)
