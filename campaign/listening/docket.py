"""The run that is being listened to, what has been said of it so far, and signing that into its evidence."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from campaign._version import __version__
from campaign.assessment.quality_model import IndependentQuality
from campaign.custody.amend import VerifiedRun, amend, read_verified, require_amendable
from campaign.evidence.keys import signing_key
from campaign.evidence.listening import Listening
from campaign.listening.clips import Recordings
from campaign.listening.progress import Progress, load_progress, progress_path, save_progress
from monitors.trace import timestamp


class Docket:
    def __init__(self, folder: Path, *, signers: Path | None, key: Path | None) -> None:
        require_amendable(folder)
        self.folder, self._signers, self._key = folder.resolve(), signers, key
        self.refresh()
        evidence = self.run.evidence
        self.texts = {case.id: case.text for case in evidence.corpus}
        self.policy = evidence.arm.parsed().promotion
        self.recordings = Recordings(self.folder, evidence)
        self.progress_path = progress_path(evidence)
        self.progress = Progress(run_id=evidence.runtime.run_id)
        self._unlocked_key = signing_key(key)  # now, while there is a terminal to ask for its passphrase

    def verified(self, folder: Path) -> VerifiedRun:
        return read_verified(folder, signers=self._signers, key=self._key)

    def refresh(self) -> None:
        self.run = self.verified(self.folder)
        self.quality = quality_of(self.run)

    def resume(self) -> None:
        """With the progress file's lock held."""
        self.progress = load_progress(self.progress_path, self.progress.run_id)

    def reviewers(self) -> list[str]:
        signed = [review for case in self.quality.flagged_cases or () for review in case.reviews]
        return list(dict.fromkeys(review.listener for review in (*signed, *self.progress.reviews)))

    def keep(self, change: Callable[[Progress], object]) -> None:
        """A change that cannot be saved is not made."""
        change(changed := self.progress.model_copy(deep=True))
        save_progress(self.progress_path, changed)
        self.progress = changed

    def sign(self, require: Callable[[VerifiedRun], None], **content: Any) -> None:
        record = Listening(recorded_at=timestamp(time.time()), campaign_version=__version__, **content)
        try:
            amend(
                self.folder,
                record,
                signers=self._signers,
                key=self._key,
                require=require,
                unlocked_key=self._unlocked_key,
            )
        finally:  # a refusal may mean that another command added something
            self.refresh()


def quality_of(run: VerifiedRun) -> IndependentQuality:
    return IndependentQuality.model_validate(run.assessment["independent_quality"])
