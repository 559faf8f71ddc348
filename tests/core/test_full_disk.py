"""A full disk is reported as such, never as a fault of the model."""

import errno

import pytest

from onnxtool.core import files, worker
from onnxtool.core.errors import OutputError


def test_a_native_writers_vague_error_is_traced_to_the_disk(tmp_path):
    resource = pytest.importorskip("resource", reason="only POSIX has a limit on the size of files")

    def fail():
        with files.staged(tmp_path):
            raise RuntimeError("iostream error")

    with pytest.raises(RuntimeError):
        fail()
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1024, before[1]))
    try:
        with pytest.raises(OutputError, match="Free some space"):
            fail()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert list(tmp_path.iterdir()) == []


def test_a_worker_out_of_space_does_not_refuse_the_model():
    def write():
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(OutputError, match="No space left"):
        worker.call(write)
