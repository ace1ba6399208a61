"""`campaign doctor`."""


def gates(result):
    return {gate["name"]: gate for gate in result.json["gates"]}


def test_each_gate_comes_with_its_reading_and_source(sim):
    found = gates(sim.cli("doctor", "--json"))

    assert [found[name]["can_fire"] for name in ("max_swap_growth", "min_free_percent", "max_server_memory")] == [
        True
    ] * 3
    assert (found["max_swap_growth"]["now"], found["min_free_percent"]["now"]) == (10 * 2**30, 60)
    assert found["min_free_percent"]["source"] == "the simulator"
    assert not sim.runs.exists()


def test_a_host_without_swap_is_told_so(sim):
    sim.host(swap_room_mib=0)
    swap = gates(sim.cli("doctor", "--json"))["max_swap_growth"]

    assert (swap["can_fire"], swap["reason"]) == (False, "no swap is available")
    assert "no swap is available" in sim.cli("doctor").stdout


def test_a_host_that_is_already_beyond_a_gate_is_told_so(sim):
    sim.host(free_percentage=9)
    result = sim.cli("doctor", "--json")

    assert result.code == 0
    assert any("free memory reached 9%" in words for words in result.json["missing"])


def test_a_figure_that_cannot_be_read_cannot_fire(sim):
    sim.host(broken=True)
    free = gates(sim.cli("doctor", "--json"))["min_free_percent"]
    assert (free["can_fire"], free["now"]) == (False, None)


def test_the_real_probe_reads_this_host(sim):
    del sim.env["CAMPAIGN_HOST_PROBE"]
    result = sim.cli("doctor", "--json")

    assert 0 <= gates(result)["min_free_percent"]["now"] <= 100
    assert result.json["host"]["memory_bytes"] > 0


def test_each_missing_extra_is_named(sim):
    (sim.folder / "sitecustomize.py").write_text("import sys; sys.modules.update(piper=None, faster_whisper=None)")
    sim.env["PYTHONPATH"] = f"{sim.folder}:{sim.env.get('PYTHONPATH', '')}"
    missing = " ".join(sim.cli("doctor", "--json").json["missing"])
    assert ("'piper' extra" in missing, "'quality' extra" in missing) == (True, True)
