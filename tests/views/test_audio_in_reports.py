"""Which clips a report has room for, and what becomes of them."""

import base64
import io

import numpy as np
import pytest
import soundfile

from campaign.evidence.bundle import Bundle
from campaign.views.html.audio import playlist_of
from campaign.views.model.clips import ClipView, SpokenText

RATE = 22_050


def wav_of(samples):
    with soundfile.SoundFile(file := io.BytesIO(), "w", RATE, 1, format="WAV") as sound:
        sound.comment = "the server's own words"
        sound.write(samples)
    return file.getvalue()


BEEP_AT_ONE_SECOND = np.concatenate([np.zeros(RATE), 0.5 * np.sin(np.arange(RATE) / 5)])
FILES = Bundle({}, []).with_files({"clip.wav": wav_of(BEEP_AT_ONE_SECOND), "damaged.wav": b"RIFF"})


def texts_of(count, *, flagged=()):
    """Two speakers each. The second's clip is flagged in the texts that `flagged` numbers."""
    clips = ([ClipView(name, FILES, "clip.wav", 2.0) for name in "ab"] for _ in range(count))
    return [
        SpokenText(f"case-{n}", None, "Words.", [a, b._replace(status="open") if n in flagged else b])
        for n, (a, b) in enumerate(clips)
    ]


def played(playlist):
    return [f"{text.case_id}{clip.speaker}" for text, clips in playlist.texts for clip, audio in clips if audio]


def test_a_clip_becomes_mp3_with_its_sound_where_it_was_and_nothing_else():
    playlist = playlist_of(texts_of(1))
    mp3 = base64.b64decode(playlist.texts[0][1][0][1].url.removeprefix("data:audio/mpeg;base64,"))
    samples, rate = soundfile.read(io.BytesIO(mp3))

    assert (soundfile.info(io.BytesIO(mp3)).format, b"own words" in mp3) == ("MP3", False)
    assert np.argmax(abs(samples) > 0.2) / rate == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize(("room_bytes", "kbps", "left_out"), [(200_000, 64, 0), (140_000, 40, 0), (70_000, 32, 4)])
def test_the_bitrate_gives_way_first_and_then_whole_texts(room_bytes, kbps, left_out):
    playlist = playlist_of(texts_of(4), room_bytes)
    size = sum(len(audio.url) + len(audio.waveform) for _, clips in playlist.texts for _, audio in clips)

    assert (playlist.kbps, playlist.clips_left_out) == (kbps, left_out)
    assert 0.6 * room_bytes < size <= room_bytes


def test_flagged_clips_are_the_last_to_be_left_out_and_are_counted():
    texts = texts_of(4, flagged=(0, 1, 2))
    assert played(playlist_of(texts, 56_000)) == ["case-0a", "case-0b", "case-1b", "case-2b"]
    tight = playlist_of(texts, 28_000)
    assert (played(tight), tight.clips_left_out, tight.flagged_left_out) == (["case-0b", "case-1b"], 6, 1)


def test_a_clip_that_cannot_be_read_costs_only_itself():
    (text,) = texts_of(1)
    text.clips[0] = text.clips[0]._replace(file="damaged.wav")
    assert played(playlist_of([text])) == ["case-0b"]
