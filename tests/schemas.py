"""The published JSON Schemas and reference pages, generated from the models. `make schemas` rewrites them."""

import json
from pathlib import Path

import command_reference

from campaign.arms.model import Arm
from campaign.assessment.model import Assessment
from campaign.evidence.listeners import ListenerDetails
from campaign.evidence.records import CaseRow, TraceRow
from campaign.evidence.samples import KeptSample
from campaign.evidence.sound import SoundRow
from campaign.evidence.steps import Listening, Transcripts
from campaign.studies.sweep.sweep_file import SweepFields
from monitors.sizes import spell_size

FOLDER = Path(__file__).parent.parent / "docs" / "schemas"
REFERENCE = FOLDER.parent / "reference"
NOTICE = "<!-- Generated from the models' descriptions by `make schemas`. -->"
FIELD_HEADINGS = ["", "| Field | Meaning |", "| --- | --- |"]
RECORDS = {
    "resource-trace.jsonl": TraceRow,
    "cases.jsonl": CaseRow,
    "samples.jsonl": KeptSample,
    "sound.jsonl": SoundRow,
    "transcripts.json": Transcripts,
    "listening.json": Listening,
    "listeners.json": ListenerDetails,
}
DIALECT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}


def generated():
    return {
        "arm.schema.json": DIALECT | Arm.model_json_schema(),
        "assessment.schema.json": DIALECT | Assessment.model_json_schema(mode="serialization"),
    }


def published(name):
    return json.loads((FOLDER / name).read_text())


def pages():
    """The text of each generated page of docs/reference, by its file's name."""
    arm, assessment = generated().values()
    return {
        "arm.md": key_page(
            "The keys of an arm",
            "[Arms](../arms.md) explains the file, and [arm.schema.json](../schemas/arm.schema.json) serves editors.",
            arm,
        ),
        "sweep.md": key_page(
            "The keys of a sweep",
            "[Sweeps](../compare.md#sweeps-and-fleets) explains the file.",
            SweepFields.model_json_schema(),
        ),
        "assessment.md": field_page(assessment),
        "records.md": records_page(),
        "commands.md": command_reference.page(),
    }


def key_page(title, introduction, schema):
    """A page with a section for each table of a TOML file."""
    lines = [NOTICE, f"# {title}", "", f"{introduction} An unknown key is an error."]
    for heading, description, table in toml_tables(schema, schema):
        if heading:
            lines += ["", f"## `{heading}`", "", description]
        lines += ["", "| Key | Default | Meaning |", "| --- | --- | --- |"]
        for key, field in table["properties"].items():
            if not model_in(field, schema):
                default = "required" if key in table.get("required", ()) else spelled_default(field)
                lines.append(f"| `{key}` | {default} | {field['description']} |")
    return "\n".join(lines) + "\n"


def toml_tables(table, schema, path="", heading="", description=""):
    """Yields the heading, description and schema of a table, and then of each table inside it."""
    yield heading, description, table
    for key, field in table["properties"].items():
        if inner := model_in(field, schema):
            name = path + key + (".NAME" if "additionalProperties" in field else "")
            heading = f"[[{name}]]" if "items" in field else f"[{name}]"
            yield from toml_tables(inner, schema, f"{name}.", heading, field["description"])


def spelled_default(field):
    """A key's default as one would type it, or nothing where it is unset or empty."""
    default = field.get("default")
    kinds = field.get("anyOf", [])
    if default is None and {"const": False} in kinds:
        default = "off"
    elif isinstance(default, int) and {"type": "string"} in kinds and {"type": "integer"} in kinds:
        default = spell_size(default)
    elif isinstance(default, float) and default.is_integer():
        default = int(default)
    if default in (None, [], {}):
        return ""
    if isinstance(default, dict):
        return "`{ " + ", ".join(f"{name} = {json.dumps(value)}" for name, value in default.items()) + " }`"
    return f"`{json.dumps(default)}`"


def model_in(field, schema):
    """The schema of the model that a field holds, alone or in a list or table; None for plain values."""
    if "$ref" in field:
        return schema["$defs"][field["$ref"].rpartition("/")[2]]
    for inner in (*field.get("anyOf", ()), field.get("items"), field.get("additionalProperties")):
        if isinstance(inner, dict) and (model := model_in(inner, schema)):
            return model
    return None


def field_page(schema):
    """A page with a section for each part of the assessment."""
    introduction = (
        "What was not measured is null or `not_evaluated`, never zero or a pass. This page has the fields whose names "
        "do not say it all, and [assessment.schema.json](../schemas/assessment.schema.json) has every one."
    )
    top, sections = [], []
    for name, field in schema["properties"].items():
        model = model_in(field, schema)
        rows = list(described_fields(model, schema)) if model else []
        if "description" not in field:
            continue
        if rows:
            sections += ["", f"## `{name}`", "", field["description"], *FIELD_HEADINGS, *rows]
        else:
            top.append(f"| `{name}` | {field['description']} |")
    return (
        "\n".join([NOTICE, "# The fields of an assessment", "", introduction, *FIELD_HEADINGS, *top, *sections]) + "\n"
    )


def records_page():
    """A page with a section for each record of a run's folder that scripts may want to read."""
    introduction = (
        "These are the fields whose names do not say it all. [Evidence](../evidence.md) lists the files, and "
        "[Timing](../timing.md#the-playback-clock) defines a case's timings."
    )
    lines = [NOTICE, "# The records of a run", "", introduction]
    for file, model in RECORDS.items():
        schema = model.model_json_schema()
        lines += ["", f"## `{file}`", *FIELD_HEADINGS, *described_fields(schema, schema)]
    return "\n".join(lines) + "\n"


def described_fields(model, schema, path="", seen=None):
    """Yields a row for each described field, at any depth. A model that is used twice is spelled out once."""
    seen = [] if seen is None else seen
    for name, field in model.get("properties", {}).items():
        if "description" in field:
            yield f"| `{path}{name}` | {field['description']} |"
        inner = model_in(field, schema)
        if inner and inner not in seen:
            seen.append(inner)
            is_list = any("items" in kind for kind in (field, *field.get("anyOf", ())))
            yield from described_fields(inner, schema, f"{path}{name}{'[]' if is_list else ''}.", seen)


if __name__ == "__main__":
    for name, schema in generated().items():
        (FOLDER / name).write_text(json.dumps(schema, indent=2) + "\n")
    for name, text in pages().items():
        (REFERENCE / name).write_text(text)
