"""Settings that make the command line's own process faster. The Python API leaves its caller's process alone."""

import ctypes
import gc
import os
import sys

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # From glibc's malloc.h.


def tune_process() -> None:
    """Call this before numpy and Polars are loaded."""
    # A run makes few cycles and many small objects; collecting them costs a tenth of a short run.
    gc.set_threshold(2_000_000, 50, 100)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Idle BLAS threads spin while the others need the cores.
    os.environ.setdefault("NUMPY_MADVISE_HUGEPAGE", "0")  # In a virtual machine, fresh huge pages can be slow to get.
    sys.setswitchinterval(0.0002)  # After each Polars call, a thread would wait 5 ms for one that imports.
    _reuse_freed_memory()


def _reuse_freed_memory() -> None:
    """Have the threads share their pools of freed memory. That saves about a tenth of a run's time and memory."""
    # Polars' allocator. It would also keep pages that it has given up for another second, which NumPy cannot use.
    os.environ.setdefault("_RJEM_MALLOC_CONF", f"narenas:{max(1, (os.cpu_count() or 1) // 2)},muzzy_decay_ms:0")
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_THRESHOLD, 31 << 20)
        mallopt(_M_TRIM_THRESHOLD, 1 << 30)


def unlist_numpy_tools() -> None:
    """SciPy loads every module that numpy lists. These two would take a twentieth of a short run, and do nothing in it.

    `import numpy.testing` and `np.testing` still work.
    """
    import numpy as np

    listed = set(dir(np)) - {"f2py", "testing"}
    vars(np).update(__all__=[name for name in np.__all__ if name in listed], __dir__=lambda: listed)
