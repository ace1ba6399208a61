"""Scores a text against what was heard of it, with no recogniser."""

from campaign.corpora.corpus import Case
from campaign.quality.words.scoring import score


def scored(text, heard, **keys):
    return score(Case(id="a", text=text, **keys), heard, request_id="request-0002", audio_sha256="0" * 64)


def kinds(text, heard, **keys):
    return [finding.kind for finding in scored(text, heard, **keys).findings]
