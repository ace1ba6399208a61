"""The run that an upgrade is set against, and whether its arm can still be launched here."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from campaign.arms.catalog import known_arms
from campaign.arms.resolve import ResolvedArm, resolve_arm
from campaign.assessment.fingerprint import differences
from campaign.comparison.measures import successes, transcripts_of
from campaign.comparison.qualification import Qualification
from campaign.comparison.selection import read_named
from campaign.comparison.speaking import speaking_of
from campaign.corpora.corpus import corpus_sha256
from campaign.corpora.voices import voice_fields
from campaign.custody.history import verdict_in
from campaign.custody.verified import VerifiedRun
from campaign.evidence import records
from campaign.evidence.keys import own_public_keys
from campaign.evidence.runs import find_run, runs_in, whole_run
from campaign.evidence.signatures import signer_of
from campaign.supervisor.arm_origins import ArmOrigin, recall_origins, variables_as_they_were
from campaign.supervisor.matching import match_run
from campaign.support.errors import CampaignError
from campaign.support.secret_values import MASK

_MOST_CLIPS, _LEAST_SPEECH_S = 16, 15  # in a reference


class CannotRepeat(Exception):
    """Why a side cannot be measured again."""


def baseline_path(reference: str, runs_dir: Path, earlier: Qualification | None) -> Path:
    """The run that a user names. `earlier` is the last answer for the same arms.

    `latest` or an arm's name may by now stand for a candidate's run, which is no baseline until it has passed.
    """
    path = whole_run(find_run(reference, runs_dir))
    run = next((run for run in runs_in(runs_dir) if run.folder == path), None)
    if not (earlier and earlier.baseline and run and reference in ("latest", run.arm)):
        return path
    for arm in (arm for arm in earlier.arms if arm.arm == run.arm or arm.run_id == path.name):
        has_passed = arm.run_id == path.name and arm.standing == "promotable"
        # An arm that is listed with no run may have got one since, from the daemon or from a command that was killed.
        if not has_passed and (arm.run_id is None or run.started_at <= earlier.written_at):
            return earlier.baseline
    return path


class Baseline:
    """A verified, complete run. It may be a zip from another machine, so it is only ever read."""

    def __init__(self, path: Path, runs_dir: Path, *, signers: Path | None, key: Path | None) -> None:
        self.path, self.run = path, read_named(str(path), runs_dir, signers=signers, key=key)
        self.run_id, self._runs_dir = self.run.evidence.runtime.run_id, runs_dir
        signer = signer_of(self.run.files.read(records.ASSESSMENT), self.run.files.read(records.SIGNATURE))
        self._is_own = signer in own_public_keys(key)
        if self.run.evidence.runtime.sizing:
            raise CampaignError(f"the baseline {self.run_id} is a result of `campaign size`, and has no cases")
        if (outcome := self.run.assessment["outcome"]) != "complete":
            raise CampaignError(f"the baseline {self.run_id} is {outcome}; name a complete run")

    @property
    def awaits_checks(self) -> bool:
        """Whether it is our run, and its own policy waits for transcripts, so that they take nothing from it."""
        is_open = self._is_own and self.path.is_dir() and self.run.assessment["promotion"]["status"] == "pending"
        has_audio = self.run.assessment["tts"]["duration_source"] != "tokens"
        wants_them = self.run.evidence.arm.parsed().promotion.max_error_percent is not None
        return is_open and has_audio and wants_them and not transcripts_of(self.run)

    def require_same_corpus(self, candidate: ResolvedArm) -> None:
        if corpus_sha256(candidate.cases) != self.run.evidence.arm.corpus_sha256:
            raise candidate.fault("corpus", f"the baseline {self.run_id} spoke another; run both on one corpus")

    @contextmanager
    def voice_for(self, candidate: ResolvedArm) -> Iterator[Path | None]:
        """A folder of the baseline's clips, if they say who should speak in the candidate."""
        before, after = self.run.evidence.arm.parsed(), candidate.frozen().parsed()
        (profiles,) = speaking_of([self.run]).profiles
        rows = [row for row in successes(self.run) if row.case_id in profiles][:_MOST_CLIPS]
        clips = {place: row.canonical_audio for place, row in enumerate(rows) if row.canonical_audio}
        asks_for_it = voice_fields(before.request.body) == voice_fields(after.request.body)
        has_one_voice = len({str(voice_fields(case.request or {})) for case in self.run.evidence.corpus}) == 1
        is_enough = sum(profiles[row.case_id].speech_s for row in rows) >= _LEAST_SPEECH_S
        if after.voice.reference or not (asks_for_it and has_one_voice and is_enough):
            yield None
            return
        with tempfile.TemporaryDirectory(prefix="campaign-") as folder:
            (audio := Path(folder, records.AUDIO)).mkdir()
            for place, clip in clips.items():
                name = f"{records.request_id(place)}.{records.CANONICAL_SUFFIX}"
                (audio / name).write_bytes(self.run.files.read(clip.file))
            yield Path(folder)

    def arm_beside(self, candidate: VerifiedRun, candidates_arm: ResolvedArm) -> ResolvedArm:
        """The baseline's arm, if a launch now would serve just what it did. Raises CannotRepeat."""
        ours, theirs = self.run.evidence, candidate.evidence
        if ours.arm.parsed().server.url:
            raise CannotRepeat("its server is not ours to launch")
        if not (ours.fingerprint and theirs.fingerprint):
            raise CannotRepeat("it has no fingerprint")
        is_same_arm = ours.arm.resolved_tts_configuration_sha256 == theirs.arm.resolved_tts_configuration_sha256
        if is_same_arm and not differences(ours.fingerprint, theirs.fingerprint):
            # A driver or a system library may have changed, and fresh runs of both sides would hide that.
            raise CannotRepeat("it has the candidate's fingerprint")
        verdict, misses = verdict_in(self.path).verdict, []
        for resolved in self._local_arms(candidates_arm):
            if (match := match_run(resolved, verdict, self._runs_dir)).is_same:
                return resolved.prepared()
            misses += match.differences + match.unknown
        raise CannotRepeat(f"it is no longer installed as it ran ({misses[0]})" if misses else "its arm was not found")

    def _local_arms(self, candidate: ResolvedArm) -> Iterator[ResolvedArm]:
        """Our arms that may be the baseline's. The run gives nothing but variables, and those only if we signed it."""
        frozen = self.run.evidence.arm
        file = f"{Path(frozen.arm).name}.toml"
        paths = (Path(file), candidate.path.with_name(file), known_arms().get(frozen.arm))
        origins = [*recall_origins(frozen), *(ArmOrigin(path=path) for path in paths if path and path.is_file())]
        published = self.run.evidence.runtime.variables if self._is_own else {}
        used = {name: value for name, value in published.items() if MASK not in value}
        for origin in origins:
            with suppress(CampaignError):
                resolved = resolve_arm(str(origin.path), {}, origin.overrides)
                yield replace(resolved, variables=variables_as_they_were(resolved.variables, used))
