"""The manual's examples run, and its lists match the product."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import schemas
from simulator.driver import step
from simulator.paths import REPOSITORY

from campaign.arms.arm_file import read_arm
from campaign.arms.model import Arm, tables_in
from campaign.arms.resolve import INHERITED_VARIABLES
from campaign.corpora.corpus import parse_corpus, read_corpus

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").rglob("*.md"))]


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", (REPOSITORY / page).read_text(), re.DOTALL)
    assert found, f"{page} has no {language} example"
    return found


@pytest.mark.parametrize("page", ["README.md", "docs/arms.md", "docs/guides.md"])
def test_the_example_arms_are_valid(tmp_path, page):
    for block in blocks(page, "toml"):
        (tmp_path / "arm.toml").write_text(block)
        assert read_arm(tmp_path / "arm.toml").server.command


def test_the_example_corpora_are_valid(tmp_path):
    cases = parse_corpus(enumerate(blocks("docs/arms.md", "jsonl")), "the examples")
    assert [case.id for case in cases] == ["greeting-01", "clone-01"]
    (tmp_path / "c.csv").write_text(blocks("docs/arms.md", "csv")[0])
    assert read_corpus(tmp_path / "c.csv")[0].request == {"voice": "anna", "speed": 1.25}


@pytest.mark.parametrize("page", ["docs/servers.md", "docs/timing.md", "docs/transcripts.md", "docs/promotion.md"])
def test_the_example_tables_are_valid(page):
    for block in blocks(page, "toml"):
        tables = tomllib.loads(block)
        server = tables.get("server", {})
        arm = Arm.model_validate(tables | {"server": server if "url" in server else {"command": ["server"]} | server})
        assert arm.model_fields_set >= tables.keys()


@pytest.fixture
def shell(sim):
    """Runs an example in a folder that has my-arm.toml and other-arm.toml."""
    sim.arm("my-arm")
    sim.arm("other-arm", request={"body": {"voice": "other"}})
    sim.env["PATH"] = f"{Path(sys.executable).parent}:{sim.env['PATH']}"

    def output_of(example, interpreter=("sh", "-ec"), status=0):
        result = subprocess.run([*interpreter, example], cwd=sim.folder, env=sim.env, capture_output=True, text=True)
        assert result.returncode == status, f"{example}\n{result.stdout}{result.stderr}"
        return result.stdout

    return output_of


def test_the_example_of_the_api_runs(shell):
    [example] = blocks("docs/running.md", "python")
    assert shell(example, (sys.executable, "-c")) == "complete pending\nTrue pass\n"


def test_the_examples_of_commands_run(shell):
    pages = ("docs/running.md", "docs/arms.md", "docs/guard.md", "docs/evidence.md")
    for block in [*blocks("README.md", "sh")[1:], *(block for page in pages for block in blocks(page, "sh"))]:
        assert shell(block)


def test_the_guide_to_choosing_an_engine_runs(sim, shell):
    example = blocks("docs/guides.md", "sh")[0]
    unchecked = "campaign qualify --settle 0 --set promotion.max_error_percent=off"  # no model is at hand
    assert shell(example.replace("campaign qualify", unchecked), status=1).startswith("No arm qualifies")
    assert "other-arm" in (sim.folder / "engines.html").read_text()


def test_the_guide_to_ci_runs(sim, shell):
    sim.arm("other-arm", request={"body": {"voice": "other"}}, promotion={"max_error_percent": "off"})
    sim.script(2, step("when", body={"voice": "other"}, steps=[step("answer", status=500)]))
    [example] = [block for block in blocks("docs/guides.md", "sh") if "--baseline" in block]
    assert "worse than the baseline" in shell(example, status=1)
    assert all("other-arm" in (sim.folder / name).read_text() for name in ("summary.md", "tests.xml"))


def test_the_guide_to_handing_over_runs(shell, program):
    program("ssh-keygen")
    shell("campaign run my-arm.toml")
    for block in blocks("docs/guides.md", "sh")[2:]:
        assert shell(block)


def test_every_key_and_inherited_variable_is_documented():
    def keys_of(table):
        return [*table.model_fields, *(key for inner in tables_in(table).values() for key in keys_of(inner))]

    page, names = "".join(page.read_text() for page in PAGES), keys_of(Arm)
    assert [name for name in (*names, *INHERITED_VARIABLES) if not re.search(rf"`\[*(\w+\.)?{name}\b", page)] == []


def test_the_generated_reference_is_current():
    for name, text in schemas.pages().items():
        assert (schemas.REFERENCE / name).read_text() == text, "run `make schemas`"


@pytest.mark.parametrize("page", [*PAGES, REPOSITORY / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_pages_that_the_source_names_exist():
    sources = [path for folder in ("campaign", "configs", "benchmarks") for path in (REPOSITORY / folder).rglob("*")]
    text = "".join(path.read_text() for path in sources if path.suffix in (".py", ".toml", ".html"))
    named = set(re.findall(r"\bdocs/[\w/-]+\.md", text))
    assert named
    assert [page for page in named if not (REPOSITORY / page).exists()] == []


def test_every_command_line_in_the_manual_has_a_real_command_and_options():
    reference = (REPOSITORY / "docs" / "reference" / "commands.md").read_text()
    help_of = dict(re.findall(r"^### campaign (\w+)\n(.*?)(?=^#|\Z)", reference, re.DOTALL | re.MULTILINE))
    manual = "".join(page.read_text() for page in PAGES).replace("\\\n", " ")
    lines = re.findall(r"(?:^|`)campaign ([a-z]+)\b([^`#|\n]*)", manual, re.MULTILINE)
    assert len(lines) > 50
    for command, arguments in lines:
        assert command in help_of
        for option in re.findall(r" (--[a-z-]+)", arguments):
            assert option in re.findall(r"--[a-z-]+", help_of[command]), f"campaign {command}{arguments}"


def test_the_files_and_names_in_the_architecture_exist():
    prose = re.sub(r"```.*?```", "", (REPOSITORY / "docs" / "architecture.md").read_text(), flags=re.DOTALL)
    paths = re.findall(r"`(\w[\w/]*(?:\.py|/))`", prose)
    assert len(paths) > 40
    assert [path for path in paths if not any((REPOSITORY / top / path).exists() for top in ("", "campaign"))] == []

    files = [path for folder in ("campaign", "monitors", "tests") for path in (REPOSITORY / folder).rglob("*.py")]
    words = {word for path in files for word in re.findall(r"\w+", path.read_text())}
    assert [name for name in re.findall(r"`(?:\w+\.(?!py))?(\w+)`", prose) if name not in words] == []


def test_the_architecture_lists_the_packages_in_the_enforced_order():
    contracts = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    enforced = [layer.replace("campaign.", "").split(" | ") for layer in contracts[0]["layers"]]
    table = (REPOSITORY / "docs" / "architecture.md").read_text().split("## Packages")[1].split("\n## ")[0]
    rows = re.findall(r"^\| (`.*?) \|", table, re.MULTILINE)
    assert [re.findall(r"`(\w+)", row) for row in rows] == enforced


def test_the_protocol_in_the_architecture_makes_a_complete_run(sim, shell):
    (sim.folder / "line.py").write_text(blocks("docs/architecture.md", "python")[0])
    server = {
        "command": [sys.executable, "-m", "simulator.line_protocol", "serve", "{port}", "-1"],
        "env": {"PYTHONPATH": sim.env["PYTHONPATH"]},
    }
    sim.arm("line", server=server, request={"protocol": "line", "text_field": "say", "sample_rate": 24000})
    program = (
        "from campaign.speech.protocols import PROTOCOLS\n"
        "PROTOCOLS['line'] = 'line:LineEngine'\n"
        "from campaign.cli.main import main\n"
        "raise SystemExit(main(['run', 'line.toml']))"
    )
    assert "3 of 3 succeeded" in shell(program, (sys.executable, "-c"))


def test_the_test_in_the_architecture_passes(sim):
    names = {"step": step}
    exec(blocks("docs/architecture.md", "python")[1], names)
    names["test_low_memory_stops_the_run"](sim)
