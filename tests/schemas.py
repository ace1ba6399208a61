"""The published JSON Schemas, generated from the models. `make schemas` rewrites them."""

import json
from pathlib import Path

from campaign.arms.model import Arm
from campaign.assessment.model import Assessment

FOLDER = Path(__file__).parent.parent / "docs" / "schemas"
DIALECT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}


def generated():
    return {
        "arm.schema.json": DIALECT | Arm.model_json_schema(),
        "assessment.schema.json": DIALECT | Assessment.model_json_schema(mode="serialization"),
    }


def published(name):
    return json.loads((FOLDER / name).read_text())


if __name__ == "__main__":
    for name, schema in generated().items():
        (FOLDER / name).write_text(json.dumps(schema, indent=2) + "\n")
