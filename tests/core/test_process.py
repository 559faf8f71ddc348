import sys

from onnxtool.core import process, progress


def test_a_flood_of_output_ends_the_job(monkeypatch):
    monkeypatch.setattr(process, "MAX_LOG_BYTES", 50_000)
    outcome = process.run([sys.executable, "-c", "while True: print('y')"], timeout=None)
    assert (outcome.status, outcome.message) == ("memory", "printed more than 100 kB")
    assert len(outcome.log) >= 50_000


def test_a_long_log_streams_whole(monkeypatch):
    monkeypatch.setattr(process, "_CHUNK", 7)
    pieces = []
    with progress.watching(progress.Watcher(on_log=pieces.append)):
        outcome = process.run([sys.executable, "-Xutf8", "-c", "print('é' * 100)"], timeout=None)
    assert "".join(pieces) == outcome.log == "é" * 100 + "\n"
