"""`listening.json`: what listeners said."""

from campaign.evidence.base import StepRecord


class Listening(StepRecord, frozen=True):
    pass
