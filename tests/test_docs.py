"""The manual's examples run, and its lists match the product."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import schemas
from simulator.paths import REPOSITORY

from campaign.arms.arm_file import read_arm, tables_in
from campaign.arms.model import Arm
from campaign.arms.resolve import INHERITED_VARIABLES
from campaign.corpora.corpus import parse_corpus, read_corpus

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").rglob("*.md"))]


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", (REPOSITORY / page).read_text(), re.DOTALL)
    assert found, f"{page} has no {language} example"
    return found


@pytest.mark.parametrize("page", ["README.md", "docs/arms.md"])
def test_the_example_arms_are_valid(tmp_path, page):
    for block in blocks(page, "toml"):
        (tmp_path / "arm.toml").write_text(block)
        assert read_arm(tmp_path / "arm.toml").server.command


def test_the_example_corpora_are_valid(tmp_path):
    cases = parse_corpus(enumerate(blocks("docs/corpora.md", "jsonl")), "the examples")
    assert [case.id for case in cases] == ["greeting-01", "clone-01"]
    (tmp_path / "c.csv").write_text(blocks("docs/corpora.md", "csv")[0])
    assert read_corpus(tmp_path / "c.csv")[0].request == {"voice": "anna", "speed": 1.25}


@pytest.mark.parametrize("page", ["docs/streaming.md", "docs/load.md"])
def test_the_example_tables_are_valid(page):
    for block in blocks(page, "toml"):
        tables = tomllib.loads(block)
        arm = Arm.model_validate(tables | {"server": tables.get("server", {}) | {"command": ["server"]}})
        assert arm.model_fields_set >= tables.keys()


def test_the_examples_of_commands_and_of_the_api_run(sim, program):
    program("ssh-keygen")
    sim.arm("my-arm")
    sim.env["PATH"] = f"{Path(sys.executable).parent}:{sim.env['PATH']}"

    def output_of(*command):
        result = subprocess.run(command, cwd=sim.folder, env=sim.env, capture_output=True, text=True)
        assert result.returncode == 0, f"{command[-1]}\n{result.stdout}{result.stderr}"
        return result.stdout

    assert output_of(sys.executable, "-c", blocks("docs/commands.md", "python")[0]) == "complete pending\nTrue pass\n"
    for block in [
        *blocks("README.md", "sh")[1:],
        *blocks("docs/evidence.md", "sh"),
        *blocks("docs/guard.md", "sh"),
        *blocks("docs/reports.md", "sh"),
    ]:
        assert output_of("sh", "-ec", block)


def test_every_key_and_inherited_variable_is_documented():
    def keys_of(table):
        return [*table.model_fields, *(key for inner in tables_in(table).values() for key in keys_of(inner))]

    page, names = "".join(page.read_text() for page in PAGES), keys_of(Arm)
    assert [name for name in (*names, *INHERITED_VARIABLES) if not re.search(rf"`\[*(\w+\.)?{name}\b", page)] == []


def test_the_generated_reference_is_current():
    for name, text in schemas.pages().items():
        assert (schemas.REFERENCE / name).read_text() == text, "run `make schemas`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
