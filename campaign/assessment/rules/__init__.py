"""Each version of the rules. New assessments use the newest, and `verify` uses the one that signed."""

from campaign.assessment.model import Assessment
from campaign.assessment.promotion import decide_promotion
from campaign.assessment.sections import assemble, judge_sections
from campaign.evidence.records import Evidence

RULES_VERSION = 3


def assess(evidence: Evidence, rules: int = RULES_VERSION) -> Assessment:
    judged = judge_sections(evidence, rules=rules)
    return assemble(evidence, judged, decide_promotion(evidence, judged), rules=rules)
