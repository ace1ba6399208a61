"""What this machine knows of a run beyond the copy in hand, so that no view shows a status that was overturned."""

from pathlib import Path

from campaign.custody.history import History, PastVerdict, rejected_since
from campaign.evidence.bundle import lone_assessment
from campaign.evidence.runs import can_be_signed
from campaign.evidence.secrets import RunSecrets
from campaign.support.errors import CampaignError
from campaign.views.model.assessment import AssessmentView
from campaign.views.text import UNKNOWN


def later_verdict(path: Path, run_id: object, history: History | None = None) -> PastVerdict | None:
    """The verdict on this run that the copy at `path` lacks. Raises CampaignError if it cannot be read."""
    history = history or History()
    remembered = history.stamp_of(run_id) if isinstance(run_id, str) else None
    if not remembered:
        return None
    if len(remembered) == 1 and path.name == run_id and history.has(path):
        return None  # as with most runs, which then need not be listed file by file
    if can_be_signed(path):
        return history.superseding_run(path, str(run_id))
    return history.superseding(lone_assessment(path), str(run_id))


def as_it_stands(
    assessment: AssessmentView, path: Path, *, history: History | None = None, secrets: RunSecrets | None = None
) -> AssessmentView:
    """The assessment at `path`, with the promotion of any later verdict that overturned it."""
    history = history or History()
    try:
        later = later_verdict(path, assessment.run_id, history)
        if not (later and later.overturns(assessment.promotion.status)) and (notice := _rejection(assessment, history)):
            return _overturned(assessment, secrets.masked(notice) if secrets else notice, "rejected", [])
    except CampaignError as error:  # a later verdict may say anything, so only a rejection is sure to stand
        if assessment.promotion.status == "promotable":
            return _overturned(assessment, str(error), UNKNOWN, [])
        return assessment.model_copy(update={"superseded": str(error)})
    if later is None:
        return assessment
    if secrets:
        later = later.model_copy(update={"blockers": secrets.masked(later.blockers)})
    if later.overturns(assessment.promotion.status):
        return _overturned(assessment, later.notice, later.status or UNKNOWN, later.blockers)
    return assessment.model_copy(update={"superseded": later.notice})


def _rejection(assessment: AssessmentView, history: History) -> str | None:
    """Why a promotable run of this machine's no longer speaks for its configuration, as `export` would find."""
    sha256 = assessment.resolved_tts_configuration_sha256 or ""
    if assessment.promotion.status != "promotable" or not history.rejections_of(sha256):
        return None
    own = history.of_run(assessment.run_id or "")
    rejection = own and rejected_since(own, history)
    return rejection.rejection_notice if rejection else None


def _overturned(assessment: AssessmentView, notice: str, status: str, blockers: list[str]) -> AssessmentView:
    promotion = assessment.promotion.model_copy(update={"status": status, "blockers": blockers, "winner": None})
    return assessment.model_copy(update={"promotion": promotion, "superseded": notice, "is_overturned": True})
