"""Shows progress and the remaining time: a bar in a terminal or notebook, and lines elsewhere."""

import sys
from collections import Counter, deque
from collections.abc import Callable, Hashable, Mapping
from datetime import timedelta
from math import ceil
from time import monotonic
from typing import Any

_BAR_INTERVAL_SECONDS = 0.5
_LINE_INTERVAL_SECONDS = 15
_MAX_IN_FLIGHT_FRACTION = 0.7
"""The largest fraction of the remaining work that the running fits are assumed to have done."""


class ProgressReporter:
    """Counts the completed fits of tasks, and estimates the remaining time.

    Args:
        sizes: For each task, its estimated fit count and the relative cost of one fit.
        show: Whether to display progress. With None, it is displayed only in a notebook.
        worker_count: The number of fits that run concurrently.
        get_group: Maps a task to a group of similar tasks, whose measured fit times calibrate the
            costs in `sizes`.
    """

    def __init__(
        self,
        sizes: Mapping[Any, tuple[int, float]],
        show: bool | None = False,
        worker_count: int = 1,
        get_group: Callable[[Any], Hashable] = lambda _: None,
    ) -> None:
        self.completed_fits = Counter[Hashable]()
        self._sizes, self._get_group = sizes, get_group
        self._in_notebook = show is not False and _is_in_notebook()
        self._is_visible = show or self._in_notebook
        self._remaining_cost, self._measured_cost, self._measured_seconds = (
            dict.fromkeys(map(get_group, sizes), 0.0) for _ in range(3)
        )
        for task, (fit_count, cost) in sizes.items():
            self._remaining_cost[get_group(task)] += fit_count * cost
        self._remaining_fit_count = sum(fit_count for fit_count, _ in sizes.values())
        self._measured_fit_count = self._finished_task_count = 0
        self._start_time = self._last_refresh_time = monotonic()
        self._fit_start_times = deque([self._start_time] * worker_count, max(worker_count, 1))
        self._completed_fraction = 0.0
        self._bar: Any = None

    def count_fits(self, task: Hashable, fit_count: int = 1) -> None:
        """Count `fit_count` fits of `task` as completed, up to its estimated total."""
        expected_count, cost = self._sizes[task]
        fit_count = min(fit_count, expected_count - self.completed_fits[task])
        self.completed_fits[task] += fit_count
        self._remaining_fit_count -= fit_count
        self._remaining_cost[self._get_group(task)] -= fit_count * cost

    def record_fit_time(self, task: Hashable, seconds: float) -> None:
        """Record that a fit of `task` has just been computed in `seconds`."""
        self._measured_cost[self._get_group(task)] += self._sizes[task][1]
        self._measured_seconds[self._get_group(task)] += seconds
        self._measured_fit_count += 1
        self._fit_start_times.append(monotonic())

    def finish_task(self, task: Hashable) -> None:
        self.count_fits(task, self._sizes[task][0])
        self._finished_task_count += 1

    def estimate_remaining_seconds(self, current_time: float) -> float | None:
        """Return the estimate, or None during each worker's first and last fit: it is too noisy."""
        worker_count, fit_count = len(self._fit_start_times), self._remaining_fit_count
        measured_seconds = sum(self._measured_seconds.values())
        if not measured_seconds or self._measured_fit_count < worker_count or self._is_ending:
            return None
        mean_rate = measured_seconds / sum(self._measured_cost.values())
        rates = {
            group: self._measured_seconds[group] / cost if cost else mean_rate
            for group, cost in self._measured_cost.items()
        }
        work_seconds = sum(cost * rates[group] for group, cost in self._remaining_cost.items())
        # Round the fit count up to a multiple of the worker count, since idle workers wait.
        work_seconds *= ceil(fit_count / worker_count) * worker_count / fit_count
        in_flight_seconds = sum(current_time - start_time for start_time in self._fit_start_times)
        work_seconds -= min(in_flight_seconds, _MAX_IN_FLIGHT_FRACTION * work_seconds)
        elapsed_seconds = current_time - self._start_time
        return max(work_seconds, 0) * elapsed_seconds / (measured_seconds + in_flight_seconds)

    def refresh(self) -> None:
        """Update the display, unless it was updated recently."""
        current_time, has_bar = monotonic(), self._in_notebook or sys.stderr.isatty()
        interval = _BAR_INTERVAL_SECONDS if has_bar else _LINE_INTERVAL_SECONDS
        if not self._is_visible or current_time - self._last_refresh_time < interval:
            return
        self._last_refresh_time = current_time
        line = f"{self._finished_task_count} of {len(self._sizes)} runs"
        if (remaining_seconds := self.estimate_remaining_seconds(current_time)) is not None:
            elapsed_seconds = current_time - self._start_time
            self._completed_fraction = elapsed_seconds / (elapsed_seconds + remaining_seconds)
            remaining_time = timedelta(seconds=round(remaining_seconds))
            line = f"{self._completed_fraction:.0%}: {line}, about {remaining_time} left"
        elif self._is_ending:
            line += ", on the last fits"
        if self._in_notebook:
            self._display_html(
                f'<progress value="{self._completed_fraction:.3f}"></progress> {line}'
            )
        elif has_bar:
            self._draw_bar(line)
        else:
            print(line, file=sys.stderr, flush=True)

    def close(self) -> None:
        """Remove the bar."""
        if self._bar and self._in_notebook:
            self._display_html("")
        elif self._bar:
            self._bar.stop()

    @property
    def _is_ending(self) -> bool:
        """Whether each worker has at most one fit left."""
        return self._remaining_fit_count <= len(self._fit_start_times)

    def _display_html(self, html: str) -> None:
        display = sys.modules["IPython.display"]
        if self._bar is None:
            self._bar = display.display(display.HTML(html), display_id=True)
        else:
            self._bar.update(display.HTML(html))

    def _draw_bar(self, line: str) -> None:
        from rich import console, progress

        if self._bar is None:
            columns = progress.BarColumn(), "{task.description}"
            terminal = console.Console(stderr=True)
            self._bar = progress.Progress(
                *columns, console=terminal, transient=True, auto_refresh=False
            )
            self._bar.add_task(line, total=1)
            self._bar.start()
        self._bar.update(0, completed=self._completed_fraction, description=line, refresh=True)


def _is_in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython.display" in sys.modules else None
    return hasattr(shell, "kernel")
