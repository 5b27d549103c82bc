import os
import subprocess
import sys

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import vbdecide as vb
from vbdecide.core.runtime import one_thread, replacing


def write(path, text):
    with replacing(path) as temporary:
        temporary.write_text(text)


def test_overlapping_calls_restore_the_threads():
    def counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with one_thread():
        first, second = one_thread(), one_thread()
    with threadpool_limits(2):
        before = counts()
        first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
        assert counts() == {1}
        second.__exit__(None, None, None)
        assert counts() == before


def test_saving_keeps_a_link_and_the_mode(tmp_path):
    real, link = tmp_path / "real.json", tmp_path / "link.json"
    real.write_text("old")
    real.chmod(0o640)
    link.symlink_to("real.json")
    write(link, "new")
    assert (link.is_symlink(), real.read_text(), real.stat().st_mode & 0o777) == (True, "new", 0o640)


def test_the_longest_name_is_written_and_other_paths_are_refused(tmp_path):
    write(tmp_path / ("n" * 250 + ".json"), "x")
    for path in (tmp_path, tmp_path / ("n" * 300), tmp_path / "missing" / "a.json"):
        with pytest.raises(vb.InputError, match="Cannot write"):
            write(path, "x")
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX processes")
def test_workers_end_with_their_parent():
    script = (
        "import os, joblib; from vbdecide.core.runtime import worker_pool;"
        "print(worker_pool(2)([joblib.delayed(abs)(-1)]), flush=True); os.kill(os.getpid(), 9)"
    )
    # The workers inherit the pipe, so it closes only once they have all ended.
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60).stdout == b"[1]\n"
