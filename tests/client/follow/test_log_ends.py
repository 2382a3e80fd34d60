import pytest

from gpuyard.client.follow import follower, log_ends
from gpuyard.share import layout
from gpuyard.share.disk import DiskShare


def with_log(idle, content):
    idle.start(run := idle.submit())
    idle.share.write({layout.RunPaths(run).log(1, 0): content})
    return run


def tail(idle, run, lines, *more):
    return [line["text"] for line in idle.json("logs", run, "--tail", lines, *more)]


@pytest.mark.parametrize("end", ["\n", "\r\n", ""])
def test_the_last_lines_are_found_across_reads(idle, monkeypatch, end):
    monkeypatch.setattr(log_ends, "_FIRST_BYTES", 3)
    lines = ["", "één", "", "a longer line " * 5, "last"]
    run = with_log(idle, ("\n".join(lines) + end).encode())
    assert [tail(idle, run, count) for count in range(7)] == [[], *(lines[-count:] for count in range(1, 7))]


def test_a_long_log_is_not_read_whole_even_if_it_is_one_progress_bar(idle, monkeypatch):
    monkeypatch.setattr(log_ends, "_SEARCH_BYTES", 100_000)
    lines, bar = with_log(idle, b"line\n" * 10**6 + b"end\n"), with_log(idle, b"\r50%" * 10**6 + b"\r99%")
    offsets = []
    idle.before = lambda call, spans: call == "read" and offsets.extend(s.offset for s in spans if ".log" in s.path)
    assert tail(idle, lines, 2) == ["line", "end"]
    shown = idle.cli("logs", bar, "--tail", 2, "--rank", 0)
    assert (shown.out, "very long lines" in shown.err) == ("99%\n", True)
    assert min(offsets) > 3_000_000


def test_a_size_that_is_listed_late_changes_nothing(idle, monkeypatch):
    run = with_log(idle, b"a\nb\nc\n")
    monkeypatch.setattr(DiskShare, "walk", lambda *_: [])
    assert tail(idle, run, 1) == ["c"]


def test_following_begins_with_the_last_lines_and_misses_none_after_them(idle, monkeypatch):
    run = with_log(idle, b"a\nb\nc\n")

    def go_on(*_):
        idle.share.write({layout.RunPaths(run).log(1, 0): b"a\nb\nc\nd\ne\nf\n"})
        idle.end(run)

    monkeypatch.setattr(follower.Follower, "_step_in", go_on)
    assert tail(idle, run, 2, "--follow") == ["b", "c", "d", "e", "f"]
