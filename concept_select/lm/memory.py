"""When freed memory goes back to the system. Only glibc needs telling."""

import ctypes
import gc
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # mallopt's parameters


def keep_freed() -> None:
    """glibc would return each layer's activations, and fault them in again for the next."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_TRIM_THRESHOLD, 1 << 28)
        ctypes.CDLL(None).mallopt(_MMAP_THRESHOLD, 1 << 25)


def return_freed() -> None:
    """Call between one set of weights and the next, whose blocks would not fit the holes left behind."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
