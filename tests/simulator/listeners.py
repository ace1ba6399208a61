"""Scripted transcripts, reviews and votes. They are test data: nobody listened."""

import json
import os
import shutil
from unittest import mock

import httpx

import campaign
from campaign.assessment.blind_test import trials
from campaign.custody.amend import amend
from campaign.custody.verified import read_verified
from campaign.evidence.steps import Ballot, Control, Listening, Plan, Poll, Review, Transcripts, Vote, seed_sha256
from campaign.listening.session import SessionOptions, open_session
from campaign.speech.findings import Finding
from simulator.driver import Sim, step

CASES = 6  # few, and enough for a clean sweep to win
STAMP = {"recorded_at": "2031-01-01T00:00:00+00:00", "campaign_version": "0"}
NEGATION = Finding(kind="negation", message='"not" was not heard')
NUMBER = Finding(kind="number", message='"2" was heard as "3"')
ANY_HOST_GATES = {"max_swap_growth": "off", "min_free_percent": "off", "max_server_memory": "64GiB"}


def run_arm(sim, name, *, answer=None, cases=CASES, **arm):
    """On the real probe, since a stand-in blocks promotion, with a gate that holds on any machine."""
    sim.script("every", step("answer", **(answer or {})))
    with mock.patch.dict(sim.env):
        del sim.env["CAMPAIGN_HOST_PROBE"]
        result = sim.run(name=name, cases=cases, gates=ANY_HOST_GATES, **arm)
    assert result.code == 0, result
    return sim.runs / result.json["run_id"]


def arm_and_control(folder):
    """A machine with a complete run of `champion`, and then one of `challenger`, whose control that is."""
    sim = Sim(folder)
    run_arm(sim, "champion", answer={"rate": 16_000, "seconds": 0.6})
    run_arm(sim, "challenger", promotion={"name": "small", "min_cases": CASES, "control": "champion"})
    sim.close()
    return sim


def copy_machine(source, sim, monkeypatch):
    """Returns the challenger's run and the champion's."""
    shutil.copytree(source.home, sim.home)
    shutil.copytree(source.runs, sim.runs)
    monkeypatch.setenv("CAMPAIGN_HOME", str(sim.home))
    return tuple(next(sim.runs.glob(f"*-{name}-*")) for name in ("challenger", "champion"))


def evidence_of(run, signers=None):
    return read_verified(run, signers=signers, key=None).evidence


def transcripts(evidence, *, errors=0, length=100, model="scripted", findings=None):
    """`errors` of `length` in each case, and `findings` by case."""
    count = {"errors": errors, "length": length}
    cases = [
        {
            "case_id": row.case_id,
            "request_id": row.request_id,
            "audio_sha256": row.canonical_audio.sha256,
            "heard": "text number",
            "unit": "word",
            "plain": count,
            "normalised": count,
            "findings": (findings or {}).get(row.case_id, []),
            "diff": [
                {"op": "equal", "expected": "text number", "heard": "text number"},
                {"op": "replace", "expected": "2", "heard": "3"},
            ],
        }
        for row in evidence.cases
        if row.phase == "warm" and not row.failure
    ]
    return Transcripts(**STAMP, recogniser={"model": model}, cases=cases)


def review(case_id, verdict, *reasons, listener="script"):
    return Listening(**STAMP, reviews=[Review(case_id=case_id, listener=listener, verdict=verdict, reasons=reasons)])


def plan(evidence, seed="seed", **changes):
    hashes = {"assessment_sha256": "0" * 64, "resolved_tts_configuration_sha256": "1" * 64}
    control = {"arm": "champion", "run_id": "its-run", "corpus_sha256": evidence.arm.corpus_sha256} | hashes | changes
    return Listening(**STAMP, plan=Plan(control=Control(**control), seed_sha256=seed_sha256(seed)))


def poll(evidence, *ballots, seed="seed"):
    """Each ballot has a letter for each case: `w` for the arm, `l` for the control, `t` for a tie, `-` for no vote."""
    case_ids, cast = [case.id for case in evidence.corpus], []
    for number, letters in enumerate(ballots, 1):
        wishes, name = dict(zip(case_ids, letters, strict=True)), f"script-{number}"
        votes = [
            Vote(case_id=case_id, arm_side=side, chose={"w": side, "l": other_side(side), "t": "tie"}[wishes[case_id]])
            for case_id, side in trials(seed, name, case_ids)
            if wishes[case_id] != "-"
        ]
        cast.append(Ballot(listener=name, votes=votes))
    return Listening(**STAMP, poll=Poll(seed=seed, ballots=cast))


def other_side(side):
    return "b" if side == "a" else "a"


def add(run, record, signers=None):
    return amend(run, record, signers=signers, key=None, require=lambda _: None)


def assessment_of(run):
    assert (verification := campaign.verify(run)).ok, verification
    return json.loads((run / "assessment.json").read_text())


def flag(run, **findings):
    """Like `flag(run, case2=[NEGATION])`."""
    add(run, transcripts(evidence_of(run), findings={f"case-{key[-1]}": each for key, each in findings.items()}))


def listening_to(run, **options):
    return open_session(run, SessionOptions(run.parent, **options))


def vote(session, listener, numbers, prefer="arm"):
    """By ear. Hands in once every pair has an answer."""
    for number in numbers:
        side = side_of_arm(*(session.voting.audio(listener, number, side) for side in "ab"))
        session.voting.vote(listener, number, {"arm": side, "control": other_side(side), "tie": "tie"}[prefer])
    if len(session.voting.test.choices[listener]) == len(session.store.texts):
        session.voting.hand_in(listener)


def blind_test_of(run):
    return assessment_of(run)["independent_quality"]["blind_test"]


def counts(run):
    tally = blind_test_of(run)["tally"]
    return [tally[key] for key in ("arm_preferred", "control_preferred", "tied")]


class Listen:
    """A real `campaign listen`, and a client that knows only what the page knows."""

    def __init__(self, sim, run, *flags):
        self._sim, self.process = sim, sim.start("listen", run, "--json", *flags)
        self.said = ""
        while "token=" not in self.said:
            line = self.process.stderr.readline()
            assert line, self.said
            self.said += line
        self._open(self.said.split()[-1])

    @classmethod
    def at(cls, url):
        """The client alone, for a page that another command serves."""
        client = cls.__new__(cls)
        client._open(url)
        return client

    def _open(self, url):
        self.url = url
        self.origin, _, token = self.url.partition("/?token=")
        headers = {"authorization": f"Bearer {token}"}
        self.http = httpx.Client(base_url=self.origin, headers=headers, trust_env=False, timeout=120)
        self.edition = self.http.get("/screen").json()["edition"]

    def screen(self, listener):
        return self.http.get("/screen", params={"listener": listener}).json()

    def get(self, path, listener, **values):
        return self.http.get(path, params={"listener": listener, "edition": self.edition, **values})

    def post(self, path, listener, **values):
        return self.http.post(path, params={"listener": listener, "edition": self.edition, **values})

    def pair(self, listener, number):
        return [self.get(f"/pairs/{number}/{side}.wav", listener) for side in "ab"]

    def vote(self, listener, numbers, *, prefer="arm"):
        """By ear, so that the server's own idea of the sides is put to the test. Hands in after the last pair."""
        for number in numbers:
            side = side_of_arm(*(response.content for response in self.pair(listener, number)))
            answer = {"arm": side, "control": other_side(side), "tie": "tie"}[prefer]
            screen = self.post(f"/pairs/{number}", listener, answer=answer).raise_for_status().json()
        if all(pair["answer"] for pair in screen["pairs"]):
            return self.post("/hand-in", listener).raise_for_status().json()
        return screen

    def judge(self, listener, case_id, answer, reasons=1):
        return self.post("/clip", listener, case_id=case_id, answer=answer, reasons=reasons).raise_for_status().json()

    def sign(self, listener):
        return self.post("/sign", listener, summary=self.screen(listener)["summary"]).raise_for_status().json()

    def end(self, signal_number=None):
        self.http.close()
        if signal_number:
            os.kill(self.process.pid, signal_number)
        return self._sim.finish(self.process)


def side_of_arm(a, b):
    """The arm's clips are the shorter, so they end in silence."""
    (side,) = (side for side, wav in zip("ab", (a, b), strict=True) if not any(wav[-2000:]))
    return side
