"""The memory limit and a container's command, as pure functions."""

from pathlib import Path

import pytest

from campaign.evidence.fingerprint import ContainerImage, Software
from campaign.export.container import as_a_container
from campaign.export.managers import launchd_agent
from campaign.export.memory import memory_limit
from campaign.export.pins import requirements
from campaign.export.service import ServicePlan
from campaign.support.errors import CampaignError
from monitors.link import Launch
from monitors.sizes import MIB


@pytest.mark.parametrize(
    ("peak", "gate", "growth_kib", "capacity", "limit"),
    [
        (400, None, 0, None, 500),
        (40, None, 0, None, 72),
        (400, 450, 0, None, 450),
        (460, 450, 0, None, 575),  # a run that was stopped: the gate is known to be too little
        (400, None, 100, None, 600),
        (400, None, 0, 800, 1000),
        (400, 600, 0, 800, 600),
        (None, 450, 0, None, 450),
        (None, None, 0, None, None),
    ],
)
def test_the_memory_limit_in_mib(peak, gate, growth_kib, capacity, limit):
    assessment = {
        "resource_gate": {"max_observed_server_memory_bytes": peak and peak * MIB},
        "trials": {"memory_growth": {"status": "pass", "figures": {"bytes_per_request": growth_kib * 1024}}},
    }
    sizings = [{"run_id": "sized", "capacity": {"memory_bytes": capacity and capacity * MIB}}]
    assert memory_limit(assessment, sizings, gate_bytes=gate and gate * MIB, requests=1024).limit_bytes == (
        limit and limit * MIB
    )


@pytest.mark.parametrize(
    ("typed", "name", "exported"),
    [
        ("-d --name tts --rm tts -d tts", "tts", "LIMIT --name tts --rm ID -d tts"),
        ("-itd -v/a:/b tts -m voice", "localhost/tts:latest", "LIMIT -t -v/a:/b ID -m voice"),
        ("--memory=1g --detach lab/tts:1", "docker.io/lab/tts:1", "--memory=1g ID"),
        ("-d --unheard-of tts", "tts", "LIMIT --unheard-of tts"),
    ],
)
def test_a_container_is_pinned_limited_and_kept_in_the_foreground(typed, name, exported):
    launch = Launch(["docker", "run", *typed.split()], "/", {})
    plan = ServicePlan("voice", Path(), launch, {}, [], 0, None, None, {})
    plan = as_a_container(plan, ContainerImage(name=name, id="ID", repo_digests=[]), 7)
    expected = exported.replace("LIMIT", "--memory=7 --memory-swap=7")
    assert " ".join(plan.launch.command) == f"docker run --label campaign.service=voice {expected}"
    assert ("label=campaign.service=voice" in plan.launch.stop_command, plan.pinned_image) == (
        True,
        "ID" if "ID" in exported else None,
    )


@pytest.mark.parametrize("word", ["a\rb", "a\x01b", "a\uffffb"])
def test_an_agent_is_refused_where_its_xml_would_change_an_argument(word):
    plan = ServicePlan("voice", Path(), Launch(["/bin/tts", word], "/", {}), {}, [], 0, None, None, {})
    with pytest.raises(CampaignError, match="cannot hold"):
        launchd_agent(plan, None, "")


def test_only_releases_are_given_to_pip():
    packages = {"torch": "2.1+cpu", "mine": "1.0@source-0123", "twice": "1, 2", "campaign_runner": "0.1", "-e x": "1"}
    lines = requirements(Software(python="3.12.1", packages=packages)).splitlines()
    assert [line for line in lines if not line.startswith("#")] == ["torch==2.1+cpu"]
    assert (lines[0], len(lines)) == ("# Python 3.12.1", 5)
