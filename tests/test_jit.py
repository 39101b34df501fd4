import errno
import runpy

import numba
import pytest
from numba.core.caching import IndexDataCacheFile

from coachable import jit

KERNEL = "from coachable.jit import kernel\n@kernel\ndef twice(x):\n    return 2 * x\n"


@pytest.fixture
def load_kernel(tmp_path, monkeypatch):
    """Return a function that loads the kernel as a new process would, and calls it once."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "kernels.py").write_text(KERNEL)

    def load_and_call():
        twice = runpy.run_path(str(tmp_path / "kernels.py"), run_name=__name__)["twice"]
        assert twice(2) == 4
        return twice

    return load_and_call


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_truncated_cache_is_rebuilt(load_kernel, tmp_path, suffix):
    load_kernel()
    (file,) = tmp_path.rglob(f"*.{suffix}")
    file.write_bytes(file.read_bytes()[:50])
    assert not load_kernel().stats.cache_hits
    assert load_kernel().stats.cache_hits


def test_edit_anywhere_in_the_directory_invalidates_the_cache(load_kernel, tmp_path):
    load_kernel()
    (tmp_path / "callee.py").write_text("pass")
    jit._hash_sources.cache_clear()
    assert not load_kernel().stats.cache_hits


def test_failed_write_after_a_source_change_never_loads_the_old_kernel(
    load_kernel, tmp_path, monkeypatch
):
    def raise_disk_full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    load_kernel()
    (tmp_path / "callee.py").write_text("pass")
    jit._hash_sources.cache_clear()
    with monkeypatch.context() as patch:
        patch.setattr(IndexDataCacheFile, "_save_data", raise_disk_full)
        load_kernel()
    assert not load_kernel().stats.cache_hits
    assert load_kernel().stats.cache_hits


def test_full_disk_does_not_stop_a_kernel(load_kernel, monkeypatch):
    def raise_disk_full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(IndexDataCacheFile, "save", raise_disk_full)
    assert load_kernel().signatures
