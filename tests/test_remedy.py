import pytest

from campaign.arms.corpus import Case
from campaign.arms.frozen import freeze
from campaign.arms.model import Arm
from campaign.assessment.model import BreachRecord
from campaign.assessment.remedy import propose_remedy


@pytest.mark.parametrize(
    ("body", "field", "values", "proposed"),
    [
        ({"n": 1024}, "n", [1024, 512, 256], 512),
        ({"n": 600}, "n", [1024, 512, 256], 512),
        ({}, "n", [1024, 512], 1024),
        ({"n": 256}, "n", [1024, 512, 256], None),
        ({"n": 100}, "n", [1024, 512], None),
        ({"n": "{vars.n}"}, "n", [1024, 512], None),
        ({"options": {"n": 2}}, "options.n", [2, 0], 0),
        ({"model": "bf16"}, "model", ["bf16", "8bit"], "8bit"),
    ],
)
def test_the_next_value(body, field, values, proposed):
    arm = Arm(server={"command": ["x"]}, request={"body": body}, remedy={"field": field, "values": values})
    proposal = propose_remedy(
        freeze("arm", arm, [Case(id="a", text="A.")], {}), BreachRecord.model_construct(phase="warm")
    )

    assert proposal.possible_lower_explicit_value == proposed
    assert proposal.status == ("no_proposal" if proposed is None else "proposal_only_not_run_or_proven")
