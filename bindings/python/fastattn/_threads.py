"""How many threads a call on the CPU uses.

The library has one pool for the process, and a context only says how much of it a call takes. So
a new count starts no second pool.
"""

import os
import sys

from ._arguments import integer
from ._arrays import NUMPY, Array, Arrays, arrays_of

_MOST = 1024  # that a context takes

_chosen: int | None = None


def _process_threads() -> int:
    """Read at each call, because a forked worker often narrows its own affinity."""
    cores = len(os.sched_getaffinity(0))
    # In a list, the first count is that of the outermost parallel region.
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(int(limit) or cores, cores) if limit.isdecimal() else cores


def threads_for(arrays: Arrays) -> int:
    return _chosen or min(arrays.framework_threads() or _process_threads(), _MOST)


def set_num_threads(n: int | None) -> None:
    """Makes every later call on the CPU, from any thread, use at most `n` threads.

    None restores the default: torch.get_num_threads() for PyTorch tensors, and for other arrays
    the cores of the affinity mask, or OMP_NUM_THREADS if that is fewer.
    """
    global _chosen
    _chosen = None if n is None else integer("n", n, 1, _MOST)


def get_num_threads(*, like: Array | None = None) -> int:
    """The most threads that a call on the CPU would now use, for arrays of the kind of `like`.

    Without `like` it answers for tensors if PyTorch has been imported, and else for NumPy arrays.
    """
    if like is not None:
        return threads_for(arrays_of("like", like))
    if (torch := sys.modules.get("torch")) is not None:
        return _chosen or min(int(torch.get_num_threads()), _MOST)
    return threads_for(NUMPY)
