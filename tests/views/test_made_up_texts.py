"""A trial exchanges words of its texts, which a listener who is not told would take for a defect."""

import re

import pytest
from simulator.driver import step
from simulator.listeners import ANY_HOST_GATES, listening_to

from campaign.listening.page_state import page_state
from campaign.views.report import read_report, render


@pytest.mark.long
def test_the_report_and_the_listening_page_mark_each_text_that_is_not_the_corpus_own(sim, monkeypatch):
    monkeypatch.setenv("CAMPAIGN_HOME", str(sim.home))
    sim.host(trials=True)
    sim.script("every", step("speak", per_character_s=0.005))  # so short that every clip is flagged
    (sim.folder / "texts.jsonl").write_text(
        '{"id": "case-1", "text": "Please leave your message after the tone."}\n'
        '{"id": "case-2", "text": "Their train arrives early on Sunday morning."}\n'
    )
    assert sim.run(corpus="texts.jsonl", gates=ANY_HOST_GATES).code == 0
    html = render("html", read_report([sim.latest]))
    in_report = re.findall(r'<p class="quiet"><bdi>(.*?)</bdi>( \(its text may)?', html)
    with listening_to(sim.latest) as session:
        on_page = [(clip["case_id"], clip["is_made_up"]) for clip in page_state(session, "Ann")["clips"]]

    for clips in (in_report, on_page):
        assert {(name.startswith("case-"), bool(is_marked)) for name, is_marked in clips} == {(1, 0), (0, 1)}
