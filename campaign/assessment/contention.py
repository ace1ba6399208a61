"""The `host_contention` section: whether other programs took enough CPU to spoil the timings."""

from campaign.assessment.section import Section
from campaign.evidence.cpu import CpuUse
from campaign.evidence.records import Evidence


class HostContention(Section, frozen=True):
    busy: bool | None
    summary: str


def judge_contention(evidence: Evidence) -> HostContention:
    return HostContention(busy=None, summary="the CPU that other programs took was not recorded")


def was_busy(cpu: CpuUse | None) -> bool | None:
    """Of one request or load phase."""
    return None
