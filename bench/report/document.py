"""The blocks that a report consists of, independent of its output format.

Text and table cells are Markdown, in which user-supplied text is escaped. Titles and the labels of
charts are plain text.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from numpy.typing import ArrayLike


@dataclass(frozen=True)
class Table:
    """Rows that map headers to cells. The `text_columns` align left, and the others right."""

    title: str
    rows: Sequence[dict[str, str]]
    text_columns: Collection[str] = ()

    def __bool__(self) -> bool:
        return bool(self.rows)

    @property
    def headers(self) -> list[str]:
        """The headers that any row has, in order of first occurrence."""
        return list(dict.fromkeys(header for row in self.rows for header in row))

    @property
    def cells(self) -> list[list[str]]:
        """The cells of each row in the order of `headers`. A missing cell is empty."""
        headers = self.headers
        return [[row.get(header, "") for header in headers] for row in self.rows]


@dataclass(frozen=True)
class Style:
    """The appearance of a series. It has a legend entry if `name` is not empty."""

    name: str
    color: str
    variant: int = 0
    """Selects the marker of points, and the dash pattern of a line in print."""


@dataclass(frozen=True)
class Series:
    """Points or a line. A series without points only adds its legend entry."""

    kind: Literal["points", "rings", "line", "dashes"]
    style: Style
    x: ArrayLike = ()
    y: ArrayLike = ()
    _: KW_ONLY
    interval: tuple[ArrayLike, ArrayLike] | None = None
    """The lower and upper limits: of x for points, and of y for a line."""
    labels: Sequence[str] = ()
    """Short text beside each point."""
    tooltips: Sequence[str] = ()


@dataclass(frozen=True)
class Axis:
    """An axis. `categories` label the positions 0, 1, ..., from the left or from the top."""

    title: str = ""
    is_log: bool = False
    categories: Sequence[str] = ()


@dataclass(frozen=True)
class Panel:
    """One pair of axes, with `series` or with a `heat_map` of fractions by y and x category."""

    title: str
    x: Axis
    y: Axis
    series: Sequence[Series] = ()
    heat_map: ArrayLike | None = None


@dataclass(frozen=True)
class Chart:
    """A grid of panels with one legend."""

    title: str
    panels: Sequence[Panel]
    caption: str = ""
    _: KW_ONLY
    column_count: int = 2
    row_scale: float = 1
    """The height of a category of the y axis, in lines of text."""

    def __bool__(self) -> bool:
        return bool(self.panels)

    @property
    def legend(self) -> list[Series]:
        """One series for each name."""
        named = {series.style.name: series for panel in self.panels for series in panel.series}
        return [series for name, series in named.items() if name]


@dataclass(frozen=True)
class TrialExplorer:
    """An interactive chart of every trial's score against a parameter that the reader selects."""

    score_title: str
    list_trials: Callable[[], dict[str, list[dict[str, Any]]]]
    """Returns, by model, each trial's `style`, `score`, `params` and `tooltip`."""


@dataclass(frozen=True)
class Section:
    """Titled blocks, which are visible, collapsed, or on a page of their own."""

    title: str
    blocks: Sequence["Block"]
    display: Literal["visible", "collapsed", "page"] = "collapsed"

    def __bool__(self) -> bool:
        return any(self.blocks)


Block = str | Table | Chart | TrialExplorer | Section | None
"""The renderers skip a block that is None or empty."""


def add_caption(caption: str, table: Table) -> list[Block]:
    """Return `caption` followed by `table`, or no block if `table` is empty."""
    return [caption, table] if table else []


class Report(ABC):
    """The description of a report. Each part is computed only if a format renders it."""

    title: str

    @abstractmethod
    def describe_summary(self) -> list[Block]:
        """Return the first screen: the leaderboard, the recommendation, the answers and a chart."""

    @abstractmethod
    def describe_details(self) -> list[Section]:
        """Return the sections between the summary and the methods."""

    @abstractmethod
    def describe_methods(self, directory: str) -> list[Block]:
        """Return the protocol, the software, and the commands that repeat `directory`."""

    def list_sections(self, directory: str = "DIR") -> list[Section]:
        """Return all sections after the summary that are not empty."""
        methods = Section("Methods", self.describe_methods(directory))
        return list(filter(None, [*self.describe_details(), methods]))
