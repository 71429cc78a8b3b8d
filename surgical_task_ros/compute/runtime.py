"""Process-wide configuration: thread limits, the allocator and Numba. It must not import NumPy."""

import ctypes
import os
import platform
from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])
# Reassociation lets reductions use SIMD. Infinity and NaN keep their IEEE semantics.
_FAST_MATH_FLAGS = {"reassoc", "contract", "nsz", "arcp"}


def jit_compile(function: Function) -> Function:
    """Return `function` as a Numba kernel: compiled on first call, cached on disk, without the GIL."""
    from numba import njit  # Slow to import, and it imports NumPy.

    return cast(
        Function, njit(cache=True, nogil=True, fastmath=_FAST_MATH_FLAGS, inline="always")(function)
    )


_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_MMAP_THRESHOLD_BYTES = 32 << 20  # glibc's maximum, which holds a 4K frame.


def limit_default_threads() -> None:
    """Default to one thread, since more only busy-wait in small matrix products.

    Call it before NumPy, OpenCV or PyTorch is imported.
    """
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"):
        os.environ.setdefault(name, "1")


def configure_allocator() -> None:
    """Make glibc reuse large freed blocks, so that a new image causes no page faults.

    It affects the whole process, so only this package's own executables and workers call it.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, _MMAP_THRESHOLD_BYTES)
        mallopt(_M_TRIM_THRESHOLD, 2 * _MMAP_THRESHOLD_BYTES)
