"""One `campaign listen`: what there is to listen to, and what each listener is shown next."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from campaign.assessment.quality_model import FlaggedCase
from campaign.evidence.listening import Review
from campaign.listening.docket import Docket
from campaign.listening.panel import Panel
from campaign.listening.progress import LONGEST_NAME, held, listener_named
from campaign.listening.review import FlagReview
from campaign.support.errors import CampaignError
from campaign.views.terminal import printable


class Options(NamedTuple):
    runs_dir: Path
    signers: Path | None = None
    key: Path | None = None
    listeners: Sequence[str] = ()
    excused: Sequence[str] = ()
    flags_only: bool = False
    restart: bool = False


@contextmanager
def open_sitting(folder: Path, options: Options) -> Iterator["Sitting"]:
    docket = Docket(folder, signers=options.signers, key=options.key)
    with held(docket.progress_path):
        docket.resume()
        yield Sitting(docket, options)


class Sitting:
    def __init__(self, docket: Docket, options: Options) -> None:
        self.docket, self._review = docket, FlagReview(docket)
        self._expected = [listener_named(typed, ()) for typed in options.listeners]
        self.no_test_because = "--flags-only was given" if options.flags_only else _why_no_test(docket)
        self.panel: Panel | None = None
        if not self.no_test_because:
            runs_dirs = list(dict.fromkeys((options.runs_dir.resolve(), docket.folder.parent)))
            self.panel = Panel(docket, runs_dirs, restart=options.restart)
            self.panel.convene(options.listeners, options.excused)
        elif options.restart or options.excused:
            raise CampaignError(f"there is no blind test to change: {self.no_test_because}")

    @property
    def awaits_votes(self) -> bool:
        return self.panel is not None and not self.panel.is_over

    @property
    def open_flags(self) -> int:
        return len(self._review.open_flags())

    @property
    def unsigned(self) -> dict[str, int]:
        """How many verdicts on flags each listener has given and not signed."""
        return {name: len(drafts) for name in self.docket.reviewers() if (drafts := self._review.drafts(name))}

    @property
    def is_done(self) -> bool:
        return not (self.awaits_votes or self.open_flags or self.unsigned)

    def named(self, typed: str) -> str:
        return listener_named(typed, self._known())

    def _known(self) -> list[str]:
        names = (*(self.panel.test.choices if self.panel else ()), *self.docket.reviewers(), *self._expected)
        return list({name.casefold(): name for name in reversed(names)}.values())[::-1]

    def blind_test(self) -> Panel:
        if not self.panel:
            raise CampaignError(f"there is no blind test: {self.no_test_because}")
        return self.panel

    def review_for(self, listener: str) -> FlagReview:
        if self.panel and not self.panel.has_finished(listener):
            raise CampaignError("finish the blind test first: the flagged clips would give the arm's voice away")
        return self._review

    def screen(self, listener: str | None) -> dict[str, Any]:
        """All that the page is ever told. Until a listener's votes are in, it names no arm, run or case."""
        shared = {"listener": listener, "panel": self._attendance(), "is_done": self.is_done}
        if listener is None and not self.is_done:
            return shared | {
                "screen": "welcome",
                "known": self._known(),
                "longest_name": LONGEST_NAME,
                "flags": self.open_flags,
            }
        if listener and self.panel and not self.panel.has_finished(listener):
            choices = self.panel.test.choices.get(listener, {})
            order = [case_id for case_id, _ in self.panel.trials_of(listener)]
            pairs = [{"text": _plain(self.docket.texts[each]), "answer": choices.get(each)} for each in order]
            return shared | {"screen": "pairs", "items": pairs}
        if listener and (flags := self._review.flags_for(listener)):
            drafts = self._review.drafts(listener)
            items = [self._flag(case, drafts.get(case.case_id)) for case in flags]
            return shared | {"screen": "flags", "items": items}  # and no tally, which could sway a verdict
        promotion = self.docket.run.assessment["promotion"]
        return shared | {
            "screen": "result",
            "arm": printable(self.docket.run.evidence.arm.arm),
            "status": promotion["status"],
            "policy": printable(promotion.get("policy") or "default"),
            "tally": self._tally(),
            **{key: [printable(words) for words in promotion[key]] for key in ("blockers", "caveats")},
        }

    def _tally(self) -> str | None:
        test = self.docket.quality.blind_test
        return printable(test.tally.summary) if test and test.tally else None

    def _attendance(self) -> dict[str, Any] | None:
        if not (self.panel and self.awaits_votes):
            return None
        test = self.panel.test
        listeners = [
            {"name": name, "votes": len(choices), "excused": name in test.excused}
            for name, choices in sorted(test.choices.items())
        ]
        return {"pairs": len(self.docket.texts), "needs": self.docket.policy.min_listeners, "listeners": listeners}

    def _flag(self, case: FlaggedCase, draft: Review | None) -> dict[str, Any]:
        return {
            "case_id": case.case_id,
            "label": printable(case.case_id),
            "text": _plain(self.docket.texts[case.case_id]),
            "reasons": [{"kind": _plain(each.kind), "message": _plain(each.message)} for each in case.reasons],
            "diff": [{key: _plain(words) for key, words in part} for part in case.diff or ()],
            "answer": draft and draft.verdict,
            "note": (draft and draft.note) or "",
        }


def _why_no_test(docket: Docket) -> str | None:
    if not docket.policy.control:
        return "the arm names no promotion.control"
    if docket.run.assessment["outcome"] != "complete":
        return "an incomplete run is never ranked"
    if not docket.recordings.has_audio:
        return "the run has no audio"
    if docket.quality.blind_test and docket.quality.blind_test.tally:
        return "it has been held, and is held only once"
    return None


def _plain(text: str) -> str:
    return printable(" ".join(text.split()))
