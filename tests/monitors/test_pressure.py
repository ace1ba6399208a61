"""Thrashing and shortage, from counters that are read once a second."""

import pytest

from monitors.pressure import PressureWatch
from monitors.sizes import GIB, MIB


def follow(*spells, counts_rereads=True):
    """Each spell is seconds, the share of them stalled, and MiB read back a second. Returns each second's figure."""
    watch, stalled_us, reread_bytes, figures = PressureWatch(), 0, 5 * GIB, []
    for seconds, share, reread_mib in spells:
        for _ in range(seconds):
            stalled_us, reread_bytes = stalled_us + int(share * 1e6), reread_bytes + reread_mib * MIB
            counters = {"reread_bytes": reread_bytes, "smallest_pool_bytes": GIB} if counts_rereads else {}
            watch.note(len(figures), {"pressure_full_us": stalled_us} | counters)
            figures.append(watch.stall_percent)
    return figures


CALM = (15, 0, 0)


@pytest.mark.parametrize(
    "spells",
    [
        pytest.param([(120, 0.3, 0)], id="a cold disk"),
        pytest.param([(90, 0.9, 10)], id="one load of an evicted model"),
        pytest.param([(90, 0.9, 10), CALM, (90, 0.9, 10)], id="two, with a rest between"),
        pytest.param([(600, 0, 100), (5, 0.5, 10)], id="rereading that held nobody up"),
    ],
)
def test_a_load_is_not_thrashing(spells):
    assert set(follow(CALM, *spells)) == {0}


def test_a_stall_counts_once_more_than_all_of_memory_has_been_read_back():
    assert follow(CALM, (11, 0.3, 100))[-2:] == [0, 30]


def test_with_no_count_of_rereads_only_a_brief_stall_is_excused():
    assert follow(CALM, (4, 1, 0), counts_rereads=False)[-2:] == [0, 40]


def test_a_host_with_no_counters_has_no_figure():
    watch = PressureWatch()
    watch.note(0, {"pressure_full_us": None, "oom_kills": 0})
    assert (watch.stall_percent, watch.shortage(60)) == (None, None)


@pytest.mark.parametrize(("levels", "percent"), [([2] * 20, 0), ([4, 1] * 10, 0), ([1, 4, 4, 4, 4, 4], 40)])
def test_on_a_mac_lasting_critical_pressure_is_the_stall(levels, percent):
    watch = PressureWatch()
    for second, level in enumerate(levels):
        watch.note(second, {"pressure_level": level})
    assert watch.stall_percent == percent


@pytest.mark.parametrize(
    ("waited_s", "span_s", "free", "is_short"),
    [(0, 5, 60, False), (1, 5, 60, False), (2, 5, 60, True), (2, 600, 60, False), (0, 5, 4.9, True)],
)
def test_a_shortage_is_a_recent_wait_or_next_to_no_free_memory(waited_s, span_s, free, is_short):
    watch = PressureWatch()
    watch.note(0, {"pressure_some_us": 0, "pressure_full_us": 0})
    watch.note(span_s, {"pressure_some_us": waited_s * 10**6, "pressure_full_us": 0})
    assert bool(watch.shortage(free)) == is_short
