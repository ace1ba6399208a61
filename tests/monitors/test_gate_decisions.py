import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitors.gates import (
    DEFAULT_LIMITS,
    FASTEST_GROWTH_BYTES_PER_S,
    FREE,
    GATES,
    GPU,
    LONGEST_PAUSE_S,
    SERVER,
    SHORTEST_PAUSE_S,
    SWAP,
    Breach,
    Sample,
    find_breach,
    next_pause_s,
    why_swap_cannot_fire,
)
from monitors.sizes import GIB, MIB


@pytest.mark.parametrize(
    ("gate", "limit", "beyond", "reason"),
    [
        (SWAP, 512 * MIB, 512 * MIB + 1, "swap_growth_above_512MiB"),
        (FREE, 15.0, 14.9999, "free_memory_below_15_percent"),
        (SERVER, 300 * MIB, 300 * MIB + 1, "server_memory_above_300MiB"),
        (GPU, 8 * GIB, 8 * GIB + 1, "gpu_memory_above_8GiB"),
    ],
)
def test_only_a_reading_strictly_beyond_a_live_limit_is_a_breach(gate, limit, beyond, reason):
    limits = {gate.name: limit}

    assert find_breach(Sample(**{gate.figure: beyond}), limits) == Breach(gate, beyond, limit)
    assert gate.stop_reason(limit) == reason
    assert find_breach(Sample(**{gate.figure: limit}), limits) is None
    assert find_breach(Sample(), limits) is None
    assert find_breach(Sample(**{gate.figure: beyond}), {}) is None


def test_zero_is_a_reading_and_a_limit():
    assert find_breach(Sample(free_percentage=0), DEFAULT_LIMITS).gate is FREE
    assert find_breach(Sample(swap_growth_bytes=1), {SWAP.name: 0}).gate is SWAP


def test_swap_in_use_before_the_launch_is_no_breach():
    assert find_breach(Sample(swap_used_bytes=10 * GIB, swap_growth_bytes=-GIB), DEFAULT_LIMITS) is None


def test_the_order_of_the_limits_does_not_choose_between_two_breaches():
    sample = Sample(free_percentage=1, swap_growth_bytes=GIB)
    assert find_breach(sample, dict(reversed(DEFAULT_LIMITS.items()))).gate is SWAP


def test_a_breach_never_reads_as_equal_to_its_limit():
    assert str(Breach(SWAP, 513 * MIB, 512 * MIB)) == "swap growth reached 513 MiB, above the limit of 512 MiB"
    assert str(Breach(SWAP, 512 * MIB + 4096, 512 * MIB)) == "swap growth went just above the limit of 512 MiB"
    assert str(Breach(FREE, 14.999, 15)) == "free memory went just below the limit of 15%"


@pytest.mark.parametrize("typed", ["off", " OFF ", False])
def test_every_gate_can_be_switched_off(typed):
    assert {gate.parse(typed) for gate in GATES.values()} == {None}


@given(st.floats(15, 100), st.integers(0, 512 * MIB), st.integers(256 * MIB, 64 * GIB))
def test_the_fastest_allocator_cannot_pass_a_limit_during_a_pause(free, growth, pool):
    pause_s = next_pause_s(Sample(free_percentage=free, swap_growth_bytes=growth), DEFAULT_LIMITS, pool_bytes=pool)
    headroom = min((free - 15) / 100 * pool, 512 * MIB - growth)

    assert SHORTEST_PAUSE_S <= pause_s < 1 / 20
    assert pause_s == SHORTEST_PAUSE_S or pause_s * FASTEST_GROWTH_BYTES_PER_S <= headroom + 1


@pytest.mark.parametrize(
    ("growth", "pause_s"),
    [(None, LONGEST_PAUSE_S), (0, LONGEST_PAUSE_S), (384 * MIB, 1 / 64), (GIB, SHORTEST_PAUSE_S)],
)
def test_the_pace_quickens_only_near_a_limit(growth, pause_s):
    assert next_pause_s(Sample(swap_growth_bytes=growth), DEFAULT_LIMITS, pool_bytes=GIB) == pause_s


def test_the_swap_gate_needs_more_room_than_its_limit():
    assert why_swap_cannot_fire(0, 512 * MIB) == "no swap is available"
    assert "only 512 MiB" in why_swap_cannot_fire(512 * MIB, 512 * MIB)
    assert why_swap_cannot_fire(512 * MIB + 1, 512 * MIB) is None
    assert why_swap_cannot_fire(None, 512 * MIB) is None
