import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitors.sizes import GIB, MIB, parse_percent, parse_size, round_size, spell_size


@pytest.mark.parametrize("typed", ["512MiB", "0.5 GiB", ".5gib", " 512M ", "512Mi", 2**29, 2.0**29, "536_870_912"])
def test_one_size_has_many_spellings(typed):
    assert parse_size(typed) == 512 * MIB


@pytest.mark.parametrize(
    "typed",
    ["0,5 GiB", "512\xa0MiB", "512 mebibytes", "536,870,912", "536 870 912 bytes", "536.870.912", "524,288.0KiB"],
)
def test_sizes_as_prose_and_other_countries_write_them(typed):
    assert parse_size(typed) == 512 * MIB


@pytest.mark.parametrize("typed", ["1.5 gigabytes", "1,5 GB", "1500 MBytes", "1.5 gigs", "1.5e9", 1.5e9, "1 500 MB"])
def test_decimal_sizes_have_many_spellings_too(typed):
    assert parse_size(typed) == 1_500_000_000


def test_decimal_units_are_decimal_and_exact():
    assert (parse_size("512MB"), parse_size("4.35GB")) == (512_000_000, 4_350_000_000)


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        (512, 'write "512MiB"'),
        (1.5, '"1.5GiB"'),
        ("1,024 MiB", 'ambiguous; write "1024 MiB" or "1.024 MiB"'),
        ("5 parsecs", "unknown unit"),
        ("9999999TiB", "more than any machine has"),
        *((typed, "is not a size") for typed in ("", "MiB", "-1GiB", "1,5,3GiB", True, None, float("inf"))),
    ],
)
def test_a_bad_size_comes_with_advice(typed, advice):
    with pytest.raises(ValueError, match=advice):
        parse_size(typed)


@given(st.integers(0, 2**20), st.sampled_from([1, 1000, 1024, 10**6, MIB, GIB]))
def test_a_spelled_size_reads_back_exactly(count, unit):
    assert parse_size(spell_size(count * unit)) == count * unit


def test_sizes_are_spelled_in_the_largest_whole_unit():
    assert [spell_size(size) for size in (512 * MIB, GIB, 1536 * MIB, 10**9)] == ["512MiB", "1GiB", "1536MiB", "1GB"]


def test_sizes_for_a_reader():
    sizes = (728_099_718, 512 * MIB, 16 * GIB, -3 * MIB, -4096)
    assert [round_size(size) for size in sizes] == ["694.4 MiB", "512 MiB", "16 GiB", "-3 MiB", "0 MiB"]


def test_percentages():
    assert [parse_percent(typed) for typed in (0, "15%", " 12.5 ", "12,5 percent")] == [0, 15, 12.5, 12.5]


@pytest.mark.parametrize("typed", [-1, 100.1, "nan", "inf", "lots", True])
def test_bad_percentages(typed):
    with pytest.raises(ValueError, match="from 0 to 100"):
        parse_percent(typed)
