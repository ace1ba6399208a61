from itertools import pairwise

from hypothesis import example, given, settings
from hypothesis import strategies as st

from monitors.server_log import MASK, Masker


def through(masker, blocks):
    return b"".join(masker.feed(block) for block in (*filter(None, blocks), b""))


# Two letters, so that secrets overlap themselves and each other.
@settings(max_examples=500)
@given(
    st.lists(st.text("xy", min_size=1, max_size=5), max_size=3),
    st.text("xy ", max_size=30),
    st.sets(st.integers(0, 30)),
)
@example(["xyx"], "xyxyxyx", {3, 4, 5})
@example(["xy", "xyyy"], "xyyy", {2})
def test_a_stream_is_masked_the_same_wherever_it_is_split(secrets, text, cuts):
    data = text.encode()
    masked = through(Masker(secrets), [data[start:end] for start, end in pairwise([0, *sorted(cuts), 30])])

    assert masked == Masker(secrets).mask(data)
    assert not any(secret.encode() in masked for secret in secrets)


def test_a_secret_may_be_split_inside_a_character():
    line = "key=pässword\n".encode()
    assert through(Masker(["pässword"]), [bytes([byte]) for byte in line]) == b"key=" + MASK + b"\n"


def test_a_secret_that_holds_another_is_masked_whole():
    assert Masker(["abc", "abc-123"]).mask(b"abc-123") == MASK


def test_only_a_possible_start_of_a_secret_is_held_back():
    masker = Masker(["hunter2", ""])
    assert [masker.feed(block) for block in (b"ready\n", b"a hunt", b"")] == [b"ready\n", b"a ", b"hunt"]
