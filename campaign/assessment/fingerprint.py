"""`fingerprint_sha256`, and the section that says what it covers."""

from campaign.assessment.section import Section
from campaign.evidence.records import Evidence


class FingerprintSummary(Section, frozen=True):
    not_covered: list[str]


def fingerprint_sha256(evidence: Evidence) -> str | None:
    return None


def summarise_fingerprint(evidence: Evidence) -> FingerprintSummary | None:
    return None
