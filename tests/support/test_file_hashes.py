"""A large file is read once, and no edit hides behind the hash that was kept."""

import hashlib
import os
import time

import pytest

from campaign.support import file_hashes
from campaign.support.file_hashes import sha256_of_file

CONTENT = bytes(range(256)) * 40_000 + b"an end that is not aligned"


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.setenv("CAMPAIGN_HOME", str(tmp_path / "home"))
    (path := tmp_path / "model.onnx").write_bytes(CONTENT)
    while not file_hashes._is_settled(file_hashes.stamp_of(str(path))):
        time.sleep(0.01)
    assert sha256_of_file(path) == hashlib.sha256(CONTENT).hexdigest()
    return path


def test_an_unchanged_model_is_not_read_again_under_any_name(model, monkeypatch):
    (link := model.with_name("link")).symlink_to(model)
    monkeypatch.delattr(file_hashes, "_read_past_the_cache")
    assert sha256_of_file(link) == hashlib.sha256(CONTENT).hexdigest()


def test_an_edit_of_the_same_size_with_its_time_restored_is_noticed(model):
    before = model.stat()
    with model.open("r+b") as file:
        file.write(b"X")
    os.utime(model, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert sha256_of_file(model) == hashlib.sha256(b"X" + CONTENT[1:]).hexdigest()


@pytest.mark.parametrize("damage", ["", "[]", '{"stamp": [1], "sha256": 2}'])
def test_a_damaged_entry_is_made_again(model, damage):
    (entry,) = (model.parent / "home").glob("hashes-1/*")
    entry.write_text(damage)
    assert sha256_of_file(model) == hashlib.sha256(CONTENT).hexdigest()


def test_a_pipe_is_refused_and_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match="not a regular file"):
        sha256_of_file(tmp_path / "pipe")
