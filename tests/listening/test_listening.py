"""`campaign listen`, with scripted listeners who know only what the page knows."""

import io
import json
import re
import shutil
import signal
import subprocess

import httpx
import numpy as np
import pytest
import soundfile
from simulator.driver import step
from simulator.listeners import (
    CASES,
    NEGATION,
    NUMBER,
    Listen,
    add,
    assessment_of,
    blind_test_of,
    counts,
    evidence_of,
    flag,
    listening_to,
    other_side,
    run_arm,
    side_of_arm,
    transcripts,
    vote,
)

from campaign.listening.clips import Recordings, Waveform, blinded
from campaign.listening.loudness import loudness_lufs
from campaign.listening.page_state import page_state
from campaign.listening.session import SessionOptions, open_session
from campaign.support.errors import CampaignError

ALL = range(CASES)


def samples_of(wav):
    return soundfile.read(io.BytesIO(wav), dtype="float32")


def tone(hertz, rate, amplitude=0.1, seconds=1):
    return (amplitude * np.sin(2 * np.pi * hertz * np.arange(seconds * rate) / rate)).astype(np.float32)


def test_a_test_survives_a_kill_and_a_stop_and_its_win_promotes(sim, runs):
    run, control = runs
    flag(run, case2=[NEGATION])
    first = Listen(sim, run)
    first.vote("Ann", ALL[:2])
    before = first.screen("Ann")["pairs"]
    first.end(signal.SIGKILL)

    second = Listen(sim, run)
    assert second.screen(" ann ")["pairs"] == before
    second.vote("Ann", ALL[2:4])
    stopped = second.end(signal.SIGTERM)
    assert (stopped.code, "every answer kept" in stopped.stderr) == (5, True)
    assert stopped.json["independent_quality"]["blind_test"]["tally"] is None

    third = Listen(sim, run)
    assert third.vote("Ann", ALL[4:])["screen"] == "review"
    third.judge("Ann", "case-2", "cleared")
    assert third.sign("Ann")["status"] == "promotable"
    done = third.end()
    assert (done.code, done.json, done.json["promotion"]["winner"]) == (0, assessment_of(run), "challenger")
    assert (counts(run), blind_test_of(run)["control"]["run_id"]) == ([CASES, 0, 0], control.name)
    again = sim.cli("listen", run / "assessment.json")
    said = " ".join(again.stdout.split())
    assert (again.code, "held only once" in said, "add --all-clips" in said, "token=" in said) == (0, True, True, False)


def test_nothing_that_is_served_tells_the_sides_and_only_the_token_gets_in(sim, run):
    flag(run, case2=[NEGATION])
    listen = Listen(sim, run)
    pairs = [listen.pair("Ann", number) for number in ALL]
    for a, b in pairs:
        assert ({**a.headers, "date": ""}, a.content[:44]) == ({**b.headers, "date": ""}, b.content[:44])
        assert (a.status_code, a.headers["cache-control"], a.content[36:40]) == (200, "no-store", b"data")
        assert len(a.content) == 44 + int.from_bytes(a.content[40:44], "little")  # so no chunk of tags
    assert sorted(side_of_arm(a.content, b.content) for a, b in pairs) == list("aaabbb")

    told = [listen.http.get("/screen").text, json.dumps(listen.vote("Ann", ALL[:-1]))]
    told.append((refused := listen.get("/clip.wav", "Ann", case_id="case-2")).text)
    assert (refused.status_code, re.findall("challenger|champion|case-|seed|arm_", "".join(told))) == (409, [])
    (saved,) = (sim.home / "listening").glob("*.json")
    seed = json.loads(saved.read_text())["tests"][0]["seed"].encode()
    assert [path for path in sim.runs.rglob("*") if path.is_file() and seed in path.read_bytes()] == []
    assert saved.stat().st_mode & 0o077 == 0

    with httpx.Client(base_url=listen.origin, trust_env=False) as browser:
        assert [browser.get(path).status_code for path in ("/", "/screen", "/pairs/0/a.wav")] == [401] * 3
        browser.get(listen.url).raise_for_status()
        assert (list(browser.cookies), browser.get("/screen").status_code) == (["campaign_browser"], 401)
    assert listen.http.get("/screen", headers={"host": "other.test"}).status_code == 403
    assert listen.http.post("/pairs/5", headers={"origin": "null"}).status_code == 403
    for path, name, answer in [("/pairs/6", "Ann", "a"), ("/pairs/-1", "Ann", "a"), ("/pairs/0", "\x1b[2J", "a")]:
        assert listen.post(path, name, answer=answer).status_code == 409
    assert listen.post("/pairs/5", "Ann", answer="arm").status_code == 422
    assert listen.screen("Ann")["attendance"]["listeners"] == [
        {"name": "Ann", "votes": 5, "handed_in": False, "excused": False}
    ]

    with pytest.raises(CampaignError, match="another `campaign listen`"), listening_to(run):
        pass
    assert listen.end(signal.SIGINT).code == 5


def test_both_sides_come_from_the_source_at_the_higher_rate_and_one_loudness(run):
    with listening_to(run) as session:
        wavs = {side: session.voting.audio("Ann", 0, side) for side in "ab"}
    side = side_of_arm(*wavs.values())
    (arm, arm_rate), (control, control_rate) = samples_of(wavs[side]), samples_of(wavs[other_side(side)])
    source, _ = soundfile.read(run / "audio/request-0002.source.wav")

    assert (arm_rate, control_rate, len(arm), len(control)) == (24_000, 24_000, 14_400, 14_400)
    assert arm[: len(source)] == pytest.approx(source * arm.max() / source.max(), abs=1e-4)
    assert np.abs(np.fft.rfft(control)).argmax() / 0.6 == pytest.approx(16_000 / 50)  # its pitch is kept
    assert [loudness_lufs(each, 24_000) for each in (arm[: len(source)], control)] == pytest.approx([-23] * 2, abs=0.1)


def test_a_recording_that_changes_during_the_test_is_not_played_and_neither_side_is_blamed(runs):
    with listening_to(runs[0]) as session:
        for path in runs[1].glob("audio/*.source.wav"):
            path.write_bytes(path.read_bytes()[:-2])
        for side in "ab":
            with pytest.raises(CampaignError, match=r"^a recording of this case cannot be played: it has changed"):
                session.voting.audio("Ann", 0, side)


def test_every_form_of_source_is_played_as_it_was_measured(sim, monkeypatch):
    monkeypatch.setenv("CAMPAIGN_HOME", str(sim.home))
    sim.script("every", step("stream", chunks=2))
    sim.script(2, step("stream", chunks=2, form="wavs"))
    sim.script(3, step("sse", chunks=2, form="wav"))
    sim.script(4, step("answer", body="streamed_wav"))
    assert sim.run(cases=4, request={"sample_rate": 24_000, "body": {"response_format": "pcm"}}).code == 0
    evidence = evidence_of(sim.latest)
    for row in evidence.cases[1:]:
        samples, rate = Recordings(sim.latest, evidence).clip(row.case_id)
        assert (len(samples) / rate, samples.max()) == pytest.approx((row.audio_s, 0.3), abs=1e-3)


def test_treble_that_16_khz_would_lose_is_kept_and_a_peak_lowers_both_sides_alike():
    spiky = tone(1000, 22_050, amplitude=0.01)
    spiky[100] = 0.5
    sides = [samples_of(wav) for wav in blinded([Waveform(tone(15_000, 44_100), 44_100), Waveform(spiky, 22_050)])]
    levels = [loudness_lufs(*side) for side in sides]

    assert np.abs(np.fft.rfft(sides[0][0])).argmax() == 15_000
    assert (levels[0] == pytest.approx(levels[1], abs=0.1), levels[0] < -30) == (True, True)
    assert np.abs(sides[1][0]).max() == pytest.approx(10 ** (-1 / 20), abs=1e-3)


@pytest.mark.parametrize("rate", [16_000, 22_050, 48_000])
def test_loudness_agrees_with_ffmpeg(tmp_path, program, rate):
    parts = [tone(90, rate, 0.3), tone(4000, rate), np.zeros(rate, np.float32), tone(500, rate, 0.003, seconds=3)]
    soundfile.write(tmp_path / "clip.wav", clip := np.concatenate(parts), rate)
    command = [program("ffmpeg"), "-nostdin", "-i", tmp_path / "clip.wav", "-af", "ebur128", "-f", "null", "-"]
    theirs = re.findall(r"I: +(\S+) LUFS", subprocess.run(command, capture_output=True, text=True).stderr)[-1]
    assert loudness_lufs(clip, rate) == pytest.approx(float(theirs), abs=0.2)
    assert loudness_lufs(np.zeros(rate, np.float32), rate) is None


def test_the_majority_is_taken_only_when_everyone_who_was_named_or_began_has_finished(run):
    with listening_to(run, listeners=["Cy"]) as session:
        vote(session, "Bo", ALL[:1], "control")
        vote(session, "Ann", ALL)
        with pytest.raises(CampaignError, match="can no longer change"):
            session.voting.vote("Ann", 0, "tie")
        vote(session, "Bo", ALL, "tie")  # the first one anew
        assert ("tally" in page_state(session, "Ann"), blind_test_of(run)["tally"]) == (False, None)
        vote(session, "Cy", ALL[:2], "control")
        vote(session, "Cy", ALL[2:])
        assert session.is_done
    assert (counts(run), blind_test_of(run)["tally"]["listener_count"]) == ([4, 0, 2], 3)


def test_an_excused_listener_is_not_waited_for_and_still_counts(run):
    with listening_to(run) as session:
        vote(session, "Bo", ALL[:2], "control")
        vote(session, "Ann", ALL)
    with pytest.raises(CampaignError, match="'Bob' is not a listener"), listening_to(run, excused=["Bob"]):
        pass
    with listening_to(run, excused=["bo"]) as session:
        assert session.is_done
    assert counts(run) == [4, 0, 2]
    assert any("not every listener finished" in words for words in assessment_of(run)["promotion"]["caveats"])


def test_a_policy_can_need_more_listeners(sim, runs):
    run = run_arm(sim, "wary", promotion={"control": "champion", "min_listeners": 2})
    with listening_to(run) as session:
        vote(session, "Ann", ALL)
        assert session.awaits_votes
        vote(session, "Bo", ALL)
    assert blind_test_of(run)["tally"]["listener_count"] == 2


def test_a_copy_from_before_the_test_gets_the_same_votes(sim, run):
    copy = shutil.copytree(run, sim.folder / "copies" / run.name)
    with listening_to(run) as session:
        vote(session, "Ann", ALL, "tie")
    with listening_to(copy, restart=True) as session:
        assert session.is_done
    assert counts(run) == counts(copy) == [0, 0, CASES]


def test_a_loss_rejects_and_a_copy_from_before_it_is_refused(sim, run):
    copy = shutil.copytree(run, sim.folder / "copies" / run.name)
    with listening_to(run) as session:
        vote(session, "Ann", ALL, "control")
    assert (counts(run), assessment_of(run)["promotion"]["status"]) == ([0, CASES, 0], "rejected")
    with pytest.raises(CampaignError, match="superseded"), listening_to(copy, restart=True):
        pass


def test_a_test_cannot_be_dropped_unseen(sim, run):
    with listening_to(run):
        pass
    assert not (run / "steps").exists()
    with listening_to(run) as session:
        vote(session, "Ann", ALL[:5], "control")
    shutil.rmtree(sim.home / "listening")
    with pytest.raises(CampaignError, match="--restart"), listening_to(run):
        pass
    with listening_to(run, restart=True) as session:
        vote(session, "Ann", ALL)
    assert (blind_test_of(run)["abandoned_tests"], counts(run)) == (1, [CASES, 0, 0])


def test_the_last_vote_is_kept_but_not_signed_while_the_run_does_not_verify(run):
    log = (run / "server.log").read_bytes()
    with listening_to(run) as session:
        vote(session, "Ann", ALL[:-1])
        (run / "server.log").write_text("edited")
        with pytest.raises(CampaignError, match="does not verify"):
            vote(session, "Ann", ALL[-1:])
    (run / "server.log").write_bytes(log)
    assert blind_test_of(run)["tally"] is None
    with listening_to(run):
        assert counts(run) == [CASES, 0, 0]


def test_the_control_is_the_newest_complete_run_and_a_test_keeps_the_one_it_began_with(sim, runs):
    run, older = runs
    begun = shutil.copytree(run, sim.folder / "begun" / run.name)
    newer = run_arm(sim, "champion", answer={"seconds": 0.6})
    sim.script(1, step("answer", status=500))
    assert sim.run(name="champion", cases=CASES).code == 1
    with listening_to(run) as session:
        assert session.voting.test.control.run_id == newer.name

    (newer / "server.log").write_text("edited")
    with pytest.raises(CampaignError, match=f"{newer.name} does not verify"), listening_to(run):
        pass
    newer.rename(aside := sim.folder / "aside")
    with open_session(begun, SessionOptions(sim.runs)) as session:
        vote(session, "Ann", ALL[:1])
    aside.rename(newer)
    add(older, transcripts(evidence_of(older)))
    with open_session(begun, SessionOptions(sim.runs)) as session:
        vote(session, "Ann", ALL[1:])
    assert blind_test_of(begun)["control"]["run_id"] == older.name


def test_a_variant_that_speaks_differently_is_never_the_control(sim, runs):
    run, control = runs
    sim.script("every", step("answer", seconds=0.6))
    assert sim.cli("run", sim.arm(name="champion", cases=CASES), "--set", "request.body.speed=3").code == 0
    with listening_to(run) as session:
        assert session.voting.test.control.run_id == control.name
    shutil.rmtree(control)
    with pytest.raises(CampaignError, match=r"request\.body\.speed in the newest"), listening_to(run):
        pass


def test_a_control_that_was_run_with_overrides_is_stated_before_the_test_and_after(sim, run):
    sim.script("every", step("answer", seconds=0.6))
    assert sim.cli("run", sim.arm(name="champion", cases=CASES), "--set", "request.timeout_s=99").code == 0
    listen = Listen(sim, run)
    listen.vote("Ann", ALL[:1])
    listen.end(signal.SIGINT)

    assert "request.timeout_s = 99" in " ".join(listen.said.split())
    assert "the control's run had overrides: request.timeout_s = 99" in assessment_of(run)["promotion"]["caveats"]


def test_a_listener_who_reviewed_flags_before_their_last_vote_is_stated(sim, run):
    flag(run, case2=[NEGATION], case3=[NUMBER])
    with listening_to(run, listeners=["Ann", "Bo"]) as session:
        vote(session, "Ann", ALL[:1])
        vote(session, "Bo", ALL)
        session.review_for("Bo").judge("Bo", "case-2", "cleared", reasons_shown=1)
        session.review_for("Bo").sign("Bo")
    with listening_to(run, flags_only=True) as session:
        with pytest.raises(CampaignError, match="voice away to Ann"):
            session.review.audio("Ann", "case-3")
        session.review.unblind("Ann", None)
        session.review.audio("Ann", "case-3")
    with listening_to(run) as session:
        vote(session, "Ann", ALL[1:])

    assert "not blind: Ann " in " ".join(sim.cli("show", run).stdout.split())
    assert any("before they voted" in words for words in assessment_of(run)["promotion"]["caveats"])


def test_an_arm_that_is_its_own_control_is_told_so_before_it_runs(sim):
    (sim.folder / "mine.toml").write_text('[server]\nurl = "http://127.0.0.1:1"\n[promotion]\ncontrol = "mine"\n')
    assert "names this arm itself" in " ".join(sim.cli("check", "mine.toml").stderr.split())


def test_verdicts_that_were_left_unsigned_are_pointed_out(sim, run):
    flag(run, case2=[NEGATION])
    with listening_to(run, flags_only=True) as session:
        session.review_for("Ann").judge("Ann", "case-2", "confirmed", reasons_shown=1)
        session.review_for("Bo").judge("Bo", "case-2", "cleared", reasons_shown=1)
        session.review_for("Bo").sign("Bo")
    listen = Listen(sim, run, "--flags-only")
    listen.screen("Ann")
    stopped = listen.end(signal.SIGINT)

    assert stopped.code == 5
    assert all("Ann has 1 verdict(s)" in said for said in (listen.said, stopped.stderr))


def test_a_control_that_is_missing_or_spoke_other_texts_is_refused(sim, runs):
    run, control = runs
    shutil.rmtree(control)
    refused = sim.cli("listen", run)
    assert (refused.code, "champion, has no complete run" in " ".join(refused.stderr.split())) == (2, True)
    run_arm(sim, "champion", cases=2)
    with pytest.raises(CampaignError, match="another corpus"), listening_to(run):
        pass


def test_verdicts_can_change_until_they_are_signed_and_a_signed_defect_rejects(run):
    flag(run, case2=[NEGATION], case3=[NUMBER])
    with listening_to(run, flags_only=True) as session:
        review = session.review_for("Ann")
        played, _ = samples_of(review.audio("Ann", "case-2"))
        review.judge("Ann", "case-2", "confirmed", reasons_shown=1)
        review.judge("Ann", "case-2", "cleared", reasons_shown=1)
        review.judge("Ann", "case-3", "confirmed", reasons_shown=1)
        with pytest.raises(CampaignError, match="no flag to clear"):
            review.judge("Ann", "case-1", "cleared", reasons_shown=0)
    assert list(played) == list(soundfile.read(run / "audio/request-0003.source.wav")[0])
    assert assessment_of(run)["promotion"]["status"] == "pending"

    with listening_to(run, flags_only=True) as session:
        session.review_for("Ann").sign("Ann")
        assert session.is_done
    cases = assessment_of(run)["independent_quality"]["flagged_cases"]
    assert [case["status"] for case in cases] == ["cleared", "confirmed"]
    assert assessment_of(run)["promotion"]["status"] == "rejected"


def test_a_reason_that_arrives_during_a_review_is_not_cleared_by_it(run):
    flag(run, case2=[NEGATION])
    with listening_to(run, flags_only=True) as session:
        review = session.review_for("Ann")
        review.judge("Ann", "case-2", "cleared", reasons_shown=1)
        flag(run, case2=[NUMBER])
        review.sign("Ann")
        assert [len(item["reasons"]) for item in page_state(session, "Ann")["clips"] if item["is_asked"]] == [2]
        with pytest.raises(CampaignError, match="a new reason"):
            review.judge("Ann", "case-2", "cleared", reasons_shown=1)


@pytest.mark.parametrize(("content", "words"), [("{", "restore the file"), ('{"format_version": 3}', "upgrade")])
def test_saved_votes_that_cannot_be_read_are_left_alone(sim, run, content, words):
    with listening_to(run) as session:
        vote(session, "Ann", ALL[:1])
    (saved,) = (sim.home / "listening").glob("*.json")
    saved.write_text(content)
    with pytest.raises(CampaignError, match=words), listening_to(run, restart=True):
        pass
    assert saved.read_text() == content


def test_a_run_with_no_flags_is_served_to_be_heard(sim, runs):
    listen = Listen(sim, runs[1])
    assert listen.get("/clip.wav", "Ann", case_id="case-4").content[:4] == b"RIFF"
    listen.post("/finish", "Ann")
    assert listen.end().code == 0
    assert "token=" not in sim.cli("listen", runs[1], "--flags-only").stdout


def test_any_two_runs_are_compared_blind_and_nothing_is_signed_or_stored(sim, runs):
    def files():
        return {path: path.read_bytes() for top in (sim.runs, sim.home) for path in top.rglob("*") if path.is_file()}

    before = files()
    listen = Listen(sim, runs[1], "--control", runs[0])
    assert re.findall("challenger|champion|case-", listen.http.get("/screen").text) == []
    assert listen.post("/hand-in", "").status_code == 409
    shown = listen.vote("", ALL)  # for the shorter clips, which are the challenger's
    result = listen.end()

    assert ["Preferred", runs[0].name] in shown["facts"]
    assert (result.code, result.json["tally"]["control_preferred"], files()) == (0, CASES, before)
    assert "is the run itself" in sim.cli("listen", runs[0], "--control", runs[0]).stderr
