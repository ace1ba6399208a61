"""Votes and reviews that are not yet evidence. They lie in `$CAMPAIGN_HOME`, and each is on disk before it is shown."""

import os
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from campaign.evidence import records
from campaign.evidence.listening import Control, Review, Side
from campaign.evidence.records import Evidence
from campaign.supervisor.registry import try_lock
from campaign.support.errors import CampaignError
from campaign.support.files import pretty_json, sha256_of_content, sync_path, write_whole
from campaign.support.home import make_home
from campaign.support.validation import describe
from campaign.views.terminal import printable

LONGEST_NAME = 60

Choice = Literal[Side, "tie"]


class Test(BaseModel):
    """A blind test. Votes are kept by side, so a glance at the file does not tell how it is going."""

    control: Control
    control_folder: str
    seed: str
    choices: dict[str, dict[str, Choice]] = {}  # by listener, then by case
    excused: list[str] = []
    reviewed_first: list[str] = []  # those who had given a verdict on a flag by the time of a vote


class Progress(BaseModel):
    format_version: Literal[1] = 1
    run_id: str
    tests: list[Test] = []  # finished ones stay, so that a copy of the run from before a test gets the same votes
    reviews: list[Review] = []  # not yet signed


def progress_path(evidence: Evidence) -> Path:
    """By the run's content, so that it follows a run that is moved or copied."""
    identity = sha256_of_content([evidence.sha256[name] for name in (records.RUNTIME, records.CASES)])
    return make_home("listening") / f"{identity[:32]}.json"


@contextmanager
def held(path: Path) -> Iterator[None]:
    try:
        descriptor = os.open(path.with_suffix(".lock"), os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise CampaignError(f"{path.parent}: {error.strerror}; set CAMPAIGN_HOME to a writable folder") from None
    try:
        if not try_lock(descriptor):
            raise CampaignError("another `campaign listen` is serving this run; use its page, or stop it")
        yield
    finally:
        os.close(descriptor)


def load_progress(path: Path, run_id: str) -> Progress:
    try:
        return Progress.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return Progress(run_id=run_id)
    except OSError as error:
        raise CampaignError(f"{path}: {error.strerror}") from None
    except ValidationError as error:
        if any(fault["loc"] == ("format_version",) for fault in error.errors()):
            raise CampaignError(f"{path}: these votes were saved by a newer release; upgrade campaign") from None
        raise CampaignError(f"{path}: {describe(error)}; restore the file, or move it away") from None


def save_progress(path: Path, progress: Progress) -> None:
    try:
        write_whole(path, pretty_json(progress.model_dump(mode="json")).encode(), mode=0o600)
    except OSError as error:
        raise CampaignError(f"that could not be saved: {error.strerror}; free some space and try again") from None
    sync_path(path.parent)


def listener_named(typed: str, known: Iterable[str]) -> str:
    """One person has one name, however they space or capitalise it."""
    name = " ".join(unicodedata.normalize("NFC", typed).split())
    if not 0 < len(name) <= LONGEST_NAME or printable(name) != name:
        raise CampaignError(f"a listener's name is 1 to {LONGEST_NAME} characters, with no control characters")
    return next((other for other in known if other.casefold() == name.casefold()), name)
