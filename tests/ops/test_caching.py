import shutil
import subprocess
import sys

from bidaf.ops.rnn.cpu import caching, kernels

KERNEL_SOURCE = """
from numba import njit
from caching import enable_disk_cache
from constants import VALUE

@enable_disk_cache
@njit
def get_value():
    return VALUE

print(get_value(), "hit" if get_value.stats.cache_hits else "miss")
"""


def test_disk_cache_is_reused_until_another_file_of_package_changes(tmp_path):
    shutil.copy(caching.__file__, tmp_path)
    (tmp_path / "kernel.py").write_text(KERNEL_SOURCE)

    def run_kernel(value):
        (tmp_path / "constants.py").write_text(f"VALUE = {value}")
        command = [sys.executable, "-B", tmp_path / "kernel.py"]  # -B: write no bytecode cache.
        return subprocess.check_output(command, text=True).strip()

    assert [run_kernel(value) for value in (1, 1, 2)] == ["1 miss", "1 hit", "2 miss"]


def test_cached_rnn_kernels_are_keyed_on_package_source():
    cached = [
        value
        for value in vars(kernels).values()
        if hasattr(value, "py_func") and value.stats.cache_path
    ]
    assert len(cached) == 4
    assert all(kernel.py_func.__qualname__.endswith(caching._SOURCE_HASH) for kernel in cached)
