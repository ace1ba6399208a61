"""Far from every limit the guard only glances at the host, and must lose nothing by it."""

import pytest
from simulator.host import FILE_VARIABLE, SimulatedHost

from monitors.gates import DEFAULT_LIMITS
from monitors.probes import process_table
from monitors.sampler import Sampler


@pytest.fixture
def sampler(sim, monkeypatch):
    monkeypatch.setenv(FILE_VARIABLE, sim.env[FILE_VARIABLE])
    sampler = Sampler(SimulatedHost(), process_table(), DEFAULT_LIMITS)
    sampler.take(())
    return sampler


@pytest.mark.parametrize(
    ("change", "is_calm"),
    [
        ({}, True),
        ({"free_percentage": 61}, True),
        ({"free_percentage": 59.99}, False),
        ({"free_percentage": 101}, False),
        ({"grow_swap_mib": 0.01}, False),
        ({"grow_swap_mib": -0.01}, False),
        ({"broken": True}, False),
    ],
)
def test_any_extreme_or_fault_calls_for_a_whole_sample(sim, sampler, change, is_calm):
    sim.host(**change)
    assert sampler.glance() == is_calm


def test_glances_end_once_free_memory_has_been_near_its_floor(sim, sampler):
    assert sampler.calm_s > 0
    for free in (15.5, 60):
        sim.host(free_percentage=free)
        sampler.take(())
        assert sampler.calm_s == 0


def test_a_gap_between_glances_reaches_the_next_sample(sampler):
    sampler.seen_at -= 1000
    sampler.glance()
    assert sampler.take(()).gap_ms >= 1_000_000 > sampler.take(()).gap_ms
