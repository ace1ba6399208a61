"""Each version of the rules. A new assessment follows the newest, and `verify` follows the one that signed.

A released version never changes. It keeps its own decision on promotion, and tells the sections that it is the one
judging, so nothing that a later version adds can reach a run that it signed.
"""

from typing import Any, Protocol

from campaign.assessment.model import Assessment, Promotion
from campaign.assessment.rules import v1, v2, v3
from campaign.assessment.sections import Sections, assemble, judge_sections
from campaign.evidence.records import Evidence


class Rules(Protocol):
    """What the module of each version provides."""

    def can_judge(self, evidence: Evidence) -> bool:
        """Whether these rules cover all of the evidence: not so for what only a later release writes."""

    def decide_promotion(self, evidence: Evidence, judged: Sections) -> Promotion: ...

    def core_of(self, assessment: dict[str, Any]) -> dict[str, Any]:
        """The values that `verify` compares, by dotted path."""


RULES: dict[int, Rules] = {1: v1, 2: v2, 3: v3}
RULES_VERSION = max(RULES)


def assess(evidence: Evidence, rules_version: int = RULES_VERSION) -> Assessment:
    """Judges a run's evidence. The same evidence and rules always give the same assessment."""
    judged = judge_sections(evidence, rules=rules_version)
    promotion = RULES[rules_version].decide_promotion(evidence, judged)
    return assemble(evidence, judged, promotion, rules=rules_version)
