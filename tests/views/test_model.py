"""The views' typed models: they follow the stored formats, and take any JSON."""

import json
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel
from simulator.paths import FIXTURES

from campaign.arms.frozen import FrozenArm
from campaign.assessment.model import Assessment
from campaign.evidence.records import CaseRow, Runtime, TraceRow
from campaign.evidence.steps import Transcripts
from campaign.views.model.assessment import AssessmentView, view_of
from campaign.views.model.cases import CaseView
from campaign.views.model.progress import TraceReading
from campaign.views.model.run import ArmView, RuntimeView
from campaign.views.terminal.case import TranscriptsView


def model_in(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(model_in, get_args(annotation))), None)


def unknown_fields(view, stored):
    """The dotted names of the view's fields that the stored model lacks."""
    theirs = {field.alias or name: field for name, field in stored.model_fields.items()}
    for name, field in view.model_fields.items():
        if (key := field.alias or name) not in theirs:
            yield key
        elif (inner := model_in(field.annotation)) and (their_inner := model_in(theirs[key].annotation)):
            yield from (f"{key}.{rest}" for rest in unknown_fields(inner, their_inner))


@pytest.mark.parametrize(
    ("view", "stored", "added"),
    [
        (AssessmentView, Assessment, {"superseded", "is_overturned"}),
        (CaseView, CaseRow, {"category", "text", "has_chunks"}),
        (ArmView, FrozenArm, set()),
        (RuntimeView, Runtime, set()),
        (TranscriptsView, Transcripts, set()),
    ],
)
def test_a_view_reads_no_key_that_is_never_written(view, stored, added):
    assert set(unknown_fields(view, stored)) - {"performance.by_category.p95"} == added  # a category has no p95


def test_a_reading_has_only_keys_of_the_trace():
    assert TraceReading.__annotations__.keys() <= TraceRow.model_fields.keys()


def test_a_field_of_the_wrong_type_is_unknown_and_spoils_no_other():
    tts = {"expected_warm_cases": 60, "successful_warm_cases": True, "failed_warm_cases": [7, {"failure": "timeout"}]}
    view = view_of({"arm": "a", "outcome": 3, "tts": tts, "promotion": {"blockers": ["slow", 4]}, "load": []})
    assert (view.arm, view.outcome, view.cases_succeeded) == ("a", "unknown", "unknown of 60")
    assert [case.failure.kind for case in view.tts.failed_warm_cases] == ["unknown", "timeout"]
    assert (view.promotion.blockers, view.load.phases) == (["slow", "4"], [])


def test_a_hand_written_assessment_is_given_todays_shape():
    view = view_of(
        {
            "schema": "other.tts-incomplete-resource-assessment/v1",
            "resource_gate": {"stop_reason": "swap_growth_above_512MiB", "max_observed_host_swap_growth_bytes": 700},
            "compatibility": {"stream_true_supported": False},
            "promotion": {"rejected_configuration": "this one"},
        }
    )
    (gate,) = view.resource_gate.gates
    assert (view.outcome, view.compatibility.streaming_probe.result) == ("incomplete-resource", "unsupported")
    assert (view.promotion.status, view.promotion.blockers) == ("rejected", ["this one"])
    assert (gate.name, gate.observed, gate.status) == ("max_swap_growth", 700, "fail")


def test_a_file_cannot_call_itself_superseded():
    document = json.loads((FIXTURES / "format-1" / "complete" / "assessment.json").read_text())
    assert view_of(document | {"superseded": "by me", "is_overturned": True}) == view_of(document)


KEYS = st.sampled_from(["tts", "performance", "warm", "by_category", "declared", "overrides", "failure", "n", "\ud800"])
LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "\ud800"])


@given(st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4)))
def test_any_json_can_be_viewed(document):
    assert view_of(document).promotion.status == "unknown"
    assert CaseView.model_validate(document).request_id == "unknown"
