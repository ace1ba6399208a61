"""Signs an edited run again."""

import hashlib
import json

from campaign.evidence.keys import signing_key
from campaign.evidence.signatures import sign


def sign_again(run, edit=lambda assessment: None):
    """What a dishonest key holder can do: any verdict, over any evidence."""
    assessment = json.loads((run / "assessment.json").read_text())
    for record in assessment["source_records"]:
        record["sha256"] = hashlib.sha256((run / record["file"]).read_bytes()).hexdigest()
    edit(assessment)
    (run / "assessment.json").write_text(json.dumps(assessment))
    (run / "assessment.json.sig").write_bytes(sign((run / "assessment.json").read_bytes(), signing_key(None)))
