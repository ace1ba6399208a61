"""Following a run's files as they grow."""

import os
import shutil

from campaign.evidence.bundle import LiveFolder, open_bundle
from campaign.evidence.reader import Tail, json_row, peek_json


def test_a_tail_gives_each_whole_row_once_and_counts_the_damaged(tmp_path):
    tail = Tail(LiveFolder(tmp_path), "rows.jsonl")
    assert list(tail.new_rows(json_row)) == []
    looks = []
    with (tmp_path / "rows.jsonl").open("ab", buffering=0) as file:
        for added in (b'{"n": 1}\n{"n"', b": 2}", b"\n[3]\n\0\n", b""):
            file.write(added)
            looks.append([row["n"] for row in tail.new_rows(json_row)])
    assert (looks, tail.damaged_rows, tail.has_shrunk) == ([[1], [], [2], []], 2, False)

    os.truncate(tmp_path / "rows.jsonl", 5)
    assert (list(tail.new_rows(json_row)), tail.has_shrunk) == ([], True)


def test_a_row_is_found_again_by_its_offset_in_a_folder_and_in_a_zip(tmp_path):
    (run := tmp_path / "run").mkdir()
    (run / "rows.jsonl").write_text("".join(f'{{"n": {n}}}\ntorn\n' for n in range(9000)))  # several blocks
    shutil.make_archive(run, "zip", run)
    with open_bundle(tmp_path / "run.zip") as zipped:
        for files in (LiveFolder(run), zipped):
            tail = Tail(files, "rows.jsonl")
            rows = list(tail.new_rows_with_offsets(json_row))[::500]
            assert [tail.row_at(offset) for offset, _ in rows] == [{"n": n} for n in range(0, 9000, 500)]


def test_a_link_or_a_pipe_in_a_live_folder_reads_as_missing(tmp_path):
    (tmp_path / "plain").write_text("{}\n")
    (tmp_path / "link").symlink_to("plain")
    os.mkfifo(tmp_path / "pipe")
    files = LiveFolder(tmp_path)
    assert [peek_json(files, name) for name in ("plain", "link", "pipe")] == [{}, None, None]
    assert [list(Tail(files, name).new_rows(json_row)) for name in ("plain", "link", "pipe")] == [[{}], [], []]
