"""Several listeners, across restarts: nothing that they saved is lost or doubled, and their names stay private."""

import re
import shlex
import shutil
import signal
import zipfile

import pytest
from simulator.driver import free_port
from simulator.listeners import (
    CASES,
    NEGATION,
    NUMBER,
    Listen,
    assessment_of,
    blind_test_of,
    counts,
    flag,
    listening_to,
    other_side,
    vote,
)
from simulator.transcriber import Transcriber

from campaign.listening.page_state import page_state
from campaign.support.errors import CampaignError

ALL = range(CASES)


@pytest.fixture
def won(run):
    """Only the flag on case-2 keeps it from promotion."""
    flag(run, case2=[NEGATION])
    with listening_to(run) as session:
        vote(session, "Ann", ALL)
    return run


def clear(session, listener):
    session.review.judge(listener, "case-2", "cleared", reasons_shown=1)
    session.review.sign(listener)


def status_of(run):
    return assessment_of(run)["promotion"]["status"]


def caveats_of(run):
    return " ".join(assessment_of(run)["promotion"]["caveats"])


def test_a_saved_defect_blocks_promotion_through_a_kill_and_on_a_machine_without_the_saved_answers(sim, won):
    listen = Listen(sim, won)
    listen.judge("Bo", "case-2", "confirmed")
    listen.judge("Ann", "case-2", "cleared")
    screen = listen.sign("Ann")
    assert screen["waiting_for"] == ["Bo"]
    assert "`--excuse Bo`; that signs their defect, which rejects" in screen["advice"][0]
    listen.end(signal.SIGKILL)
    promotion = assessment_of(won)["promotion"]
    assert (promotion["status"], promotion["winner"]) == ("pending", None)
    assert "a listener reported a defect in case-2" in promotion["blockers"][0]

    shutil.rmtree(sim.home / "listening")
    with listening_to(won) as session:
        assert (session.unsigned, session.is_done) == ({"Bo": 1}, False)
        session.review.sign("Bo")
    assert status_of(won) == "rejected"


@pytest.mark.parametrize("option", ["excused", "dropped"])
def test_letting_a_listener_go_signs_their_defect(won, option):
    with listening_to(won) as session:
        session.review.judge("Bo", "case-4", "confirmed", reasons_shown=0)
        clear(session, "Ann")
    with listening_to(won, **{option: ["bo"]}) as session:
        assert session.is_done
    assert assessment_of(won)["promotion"]["blockers"] == ["a listener confirmed a defect in case-4"]


def test_only_a_page_that_showed_a_defect_can_take_it_back_and_that_is_stated(sim, won):
    listen = Listen(sim, won)
    listen.judge("Ann", "case-2", "cleared")
    summary = listen.screen("Ann")["summary"]
    listen.judge("Ann", "case-2", "confirmed")
    answer = {"case_id": "case-2", "answer": "cleared", "reasons": 1}
    assert listen.post("/sign", "Ann", summary=summary).status_code == 409
    assert listen.post("/clip", "Ann", **answer, shown="cleared").status_code == 409
    for _ in range(2):  # as a page does whose first request got no answer
        listen.post("/clip", "Ann", **answer, shown="confirmed").raise_for_status()
    listen.sign("Ann")

    quality = listen.end().json["independent_quality"]
    assert (len(quality["listening"]["withdrawn_defects"]), len(quality["flagged_cases"][0]["reviews"])) == (1, 1)
    assert (status_of(won), "took it back" in caveats_of(won)) == ("promotable", True)


def test_a_listener_who_cleared_a_flag_and_signed_can_still_report_a_defect_in_it(won):
    with listening_to(won) as session:
        clear(session, "Ann")
    with listening_to(won, all_clips=True) as session:
        assert (status_of(won), session.may_close) == ("promotable", False)
        session.review.judge("Ann", "case-2", "confirmed", reasons_shown=1)
        assert status_of(won) == "pending"
        session.review.sign("Ann")
        with pytest.raises(CampaignError, match="cannot change"):
            session.review.judge("Ann", "case-2", "cleared", reasons_shown=1)
    assert status_of(won) == "rejected"


def test_a_defect_saved_after_promotion_overturns_it_for_every_command_and_every_copy(sim, won):
    with listening_to(won) as session:
        clear(session, "Ann")
    backup = shutil.copytree(won, sim.folder / "backup" / won.name)
    with listening_to(won, all_clips=True) as session:
        session.review.judge("Bo", "case-4", "confirmed", reasons_shown=0)
    with Transcriber(won) as endpoint:
        promotion = sim.cli("transcribe", won, "--endpoint", endpoint.url, "--json").json["promotion"]
    assert (promotion["status"], promotion["winner"], "--excuse" in promotion["blockers"][0]) == ("pending", None, True)

    readers = [["show"], ["verify"], ["collect", "--public", "--output", "public.zip"]]
    results = [sim.cli(*command, backup) for command in readers]
    assert [(each.code, "superseded" in each.stdout + each.stderr) for each in results] == [(n, True) for n in range(3)]


@pytest.mark.parametrize("option", ["excused", "dropped"])
def test_a_defect_marked_by_someone_who_never_hands_in_holds_the_test_up_and_then_rejects(run, option):
    flag(run)
    with listening_to(run) as session:
        case_id, arm_side = session.voting.trials_of("Bo")[0]
        session.voting.mark_defect("Bo", 0, arm_side, is_heard=True)
        vote(session, "Ann", ALL)
        (advice,) = page_state(session, "Ann")["advice"]
    assert (status_of(run), "`--excuse Bo`; they marked a defect in a pair" in advice) == ("pending", True)
    with listening_to(run, **{option: ["Bo"]}) as session:
        assert session.is_done
    assert assessment_of(run)["promotion"]["blockers"] == [f"a listener confirmed a defect in {case_id}"]


def test_a_defect_in_a_pair_outlasts_its_test_and_one_on_the_controls_side_is_only_stated(run):
    with listening_to(run) as session:
        case_id, arm_side = session.voting.trials_of("Bo")[0]
        session.voting.mark_defect("Bo", 0, arm_side, is_heard=True)
    with listening_to(run, restart=True) as session:
        session.voting.mark_defect("Ann", 0, other_side(session.voting.trials_of("Ann")[0][1]), is_heard=True)
        vote(session, "Ann", ALL)
        assert session.unsigned == {"Bo": 1}
    (defect,) = assessment_of(run)["independent_quality"]["listening"]["unsigned_defects"]
    assert (defect["case_id"], "a defect in 1 of the control's clips" in caveats_of(run)) == (case_id, True)


def test_a_named_listener_is_waited_for_without_being_named_again_until_excused(sim, won):
    with listening_to(won, listeners=["Ann", "Bo"]):
        pass
    with listening_to(won) as session:
        clear(session, "Ann")
    assert "1 named listener(s) have yet to review" in assessment_of(won)["promotion"]["blockers"][0]

    shutil.rmtree(sim.home / "listening")
    with listening_to(won) as session:
        assert (session.is_done, session.review.asked_of("Bo")) == (False, ["case-2"])
    with listening_to(won, excused=["Bo"]) as session:
        assert session.may_close
    assert (status_of(won), "1 listener(s) were excused" in caveats_of(won)) == ("promotable", True)


def test_naming_a_listener_reopens_a_finished_run_only_with_all_clips(won):
    with listening_to(won) as session:
        clear(session, "Ann")
    with listening_to(won, listeners=["Ann", "Bo"]) as session:
        assert (session.is_done, status_of(won)) == (True, "promotable")
    with listening_to(won, listeners=["Ann", "Bo"], all_clips=True) as session:
        assert (session.waited_for, status_of(won)) == (["Bo"], "pending")


def test_the_plan_survives_a_stop_before_any_vote(run):
    with listening_to(run, listeners=["Ann", "Bo"]):
        pass
    with listening_to(run) as session:
        vote(session, "Ann", ALL)
        assert session.awaits_votes
        vote(session, "Bo", ALL)
    assert blind_test_of(run)["tally"]["listener_count"] == 2


def test_the_printed_command_has_the_path_and_every_option_and_does_not_restart_again(sim, run):
    with listening_to(run) as session:
        vote(session, "Ann", ALL[:1])
    (sim.folder / "my copies").mkdir()
    run = run.rename(sim.folder / "my copies" / run.name)
    (signers := sim.folder / "signers").write_text(sim.cli("key").stdout)
    options = ["--listener", "Ann", "--listener", "Bo O'Neil", "--signers", str(signers)]
    options += ["--http", f"127.0.0.1:{free_port()}", "--all-clips"]
    stopped = Listen(sim, run.relative_to(sim.folder), *options, "--restart").end(signal.SIGINT)

    _, _, path, *printed = shlex.split(re.search("kept; `(.*)` goes on", stopped.stderr)[1])
    assert (path, sorted(printed)) == (str(run), sorted([*options, "--runs-dir", str(sim.runs), "--json"]))
    listen = Listen(sim, path, *printed)
    assert [each["votes"] for each in listen.screen("Ann")["attendance"]["listeners"]] == [0, 0]
    for name in ("Ann", "Bo O'Neil"):
        listen.vote(name, ALL)
        listen.post("/finish", name).raise_for_status()
    assert (listen.end().code, blind_test_of(run)["abandoned_tests"]) == (0, 1)


def test_verdicts_saved_under_another_spelling_are_the_same_listeners(sim, won):
    listen = Listen(sim, won)
    listen.judge("zoe\u0308  b", "case-2", "cleared")
    listen.end(signal.SIGINT)
    listen = Listen(sim, won, "--listener", "ZOË B")
    assert listen.sign("Zoë B")["status"] == "promotable"
    assert listen.end().code == 0


def test_a_name_off_the_list_is_queried_and_its_votes_can_be_dropped_on_the_record(sim, run):
    listen = Listen(sim, run, "--listener", "Ann")
    assert (listen.screen("Anm")["meant"], listen.post("/pairs/0", "Anm", answer="a").status_code) == (["Ann"], 409)
    listen.post("/join", "Anm").raise_for_status()
    listen.vote("Anm", ALL[:3], prefer="control")
    listen.vote("Ann", ALL)
    listen.end(signal.SIGINT)
    for _ in range(2):  # as the printed command repeats it
        with listening_to(run, dropped=["anm"]) as session:
            assert session.is_done

    tally = blind_test_of(run)["tally"]
    assert (counts(run), tally["listener_count"], tally["dropped"]["result_with_them"]) == ([CASES, 0, 0], 1, "draw")
    assert "3 vote(s) under 1 name(s) were dropped from the blind test; with them the result would be a draw" in (
        caveats_of(run)
    )
    with pytest.raises(CampaignError, match="are signed"), listening_to(run, dropped=["Ann"]):
        pass


def test_a_near_miss_is_queried_without_a_list_and_a_guest_is_stated(run):
    with listening_to(run) as session:
        vote(session, "Annika", ALL[:1])
        assert [page_state(session, name)["screen"] for name in ("anika", "Bo")] == ["query", "pairs"]
    with listening_to(run, listeners=["Annika"]) as session:
        session.join("Bo")
        for name in ("Bo", "Annika"):
            vote(session, name, ALL)
    assert "1 listener(s) of the blind test were not among those named" in caveats_of(run)


def test_whoever_heard_a_labelled_clip_before_the_test_is_not_blind(run):
    with listening_to(run, flags_only=True) as session:
        session.review.audio("Ann", "case-1")
    with listening_to(run) as session:
        vote(session, "Ann", ALL)
    assert "1 listener(s) were not blind" in caveats_of(run)


def test_names_and_notes_reach_the_owner_and_nothing_that_is_passed_on(sim, run):
    flag(run, case2=[NEGATION], case3=[NUMBER])
    with listening_to(run, listeners=["Zebedee", "Quirinus"]) as session:
        session.join("Xanthippe")
        vote(session, "Xanthippe", ALL[:1])
        vote(session, "Zebedee", ALL)
        session.review.write_note("Zebedee", "case-2", "mumbles")
        clear(session, "Zebedee")
        session.review.judge("Zebedee", "case-3", "confirmed", reasons_shown=1)
        session.review.write_note("Zebedee", "case-5", "whistles")
    with listening_to(run, excused=["Quirinus"], dropped=["Xanthippe"]):
        pass
    private = re.compile("zebedee|quirinus|xanthippe|mumbles|whistles", re.IGNORECASE)
    assert len(set(private.findall(sim.cli("show", run).stdout))) == 5

    assert sim.cli("collect", run, "--output", "public.zip", "--public").code == 0
    with zipfile.ZipFile(sim.folder / "public.zip") as archive:
        published = [archive.read(name).decode(errors="replace") for name in archive.namelist()]
    published.append(sim.cli("report", run, "--format", "markdown").stdout)
    published.append(shown := sim.cli("show", "public.zip").stdout)
    assert (private.findall("".join(published)), "cleared by listener " in shown) == ([], True)
    assert sim.cli("verify", "public.zip", "--allow-withheld").code == 0
    assert len({path.read_bytes() for path in run.glob("steps/*/listeners.json")}) == len(
        list(run.glob("steps/*/listening.json"))
    )  # each has its own salt
