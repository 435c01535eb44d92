"""Chooses the number of threads per fit, from a table's size and the fits that can be ready.

Separate processes scale better than threads, but only while each has a fit to compute. All fits of
a dataset get the same number, so that the wall times of its entries are comparable.
"""

from collections.abc import Sequence
from dataclasses import replace

from bench.plan.run import Run

_MIN_CELLS_PER_THREAD = 250_000
"""Below this, a further thread gains too little even on a core that would be idle."""
_MIN_CELLS_PER_EFFICIENT_THREAD, _MAX_EFFICIENT_THREADS = 2_000_000, 8
"""Within these limits, a thread does nearly as much work as a process."""
_READY_FITS_PER_WORKER = 4
"""With fewer, workers are often idle while the longest searches finish."""


def choose_thread_counts(
    runs: Sequence[Run], core_count: int, max_workers: int
) -> dict[tuple[str, str], int]:
    """Return the threads per fit by part and dataset. A part's `threads` overrides the choice."""
    sizes = {run.key.dataset_key: run.evaluation_split.dataset.table.frame.size for run in runs}
    ready_counts = dict.fromkeys(sizes, 0)
    for run in runs:
        ready_counts[run.key.dataset_key] += run.estimated_ready_fit_count
    thread_counts = {}
    for key, cell_count in sizes.items():
        # The fits of smaller tables finish too soon to occupy the workers.
        ready_count = sum(ready_counts[other] for other in sizes if sizes[other] >= cell_count)
        thread_counts[key] = compute_thread_count(cell_count, ready_count, core_count, max_workers)
    return thread_counts | {
        run.key.dataset_key: threads
        for run in runs
        if (threads := run.evaluation_split.part.threads)
    }


def compute_thread_count(
    cell_count: int, ready_count: int, core_count: int, max_workers: int
) -> int:
    """Return the threads per fit for a table of `cell_count` cells, with `ready_count` fits."""
    on_idle_cores = min(
        core_count // max(min(ready_count, max_workers), 1), cell_count // _MIN_CELLS_PER_THREAD
    )
    instead_of_workers = min(
        core_count // max(ready_count // _READY_FITS_PER_WORKER, 1),
        cell_count // _MIN_CELLS_PER_EFFICIENT_THREAD,
        _MAX_EFFICIENT_THREADS,
    )
    worker_count = -(-core_count // max(instead_of_workers, 1))
    return max(on_idle_cores, core_count // worker_count)


def set_thread_count(run: Run, thread_count: int) -> Run:
    """Return `run` with `thread_count` threads for the fits that do not depend on it."""
    return replace(run, members=[replace(member, threads=thread_count) for member in run.members])
