"""One color for each model and each optimizer, which is the same in every chart of a report."""

from bench.report.document import Style
from bench.storage.results import ReplayData, StoredResults
from bench.suite.schema import Entry

# Figures are transparent, so each color is a mid-tone that is legible on white and on black.
GRAY = "#747d87"
_COLORS = [
    *("#3584e4", "#d9770d", "#26a269", "#a566d9", "#e0474c"),
    *("#1b9fb3", "#d45da5", "#9a9415", "#a9714b", "#6f7fd6"),
]
NEUTRAL_STYLE = Style("", GRAY)
"""The style of reference lines."""


class Palette:
    """Assigns colors to the models and then to the optimizers, in the suite's order."""

    def __init__(self, results: StoredResults) -> None:
        self._get_name = results.suite.get_display_name
        if isinstance(results, ReplayData):
            models = []
            optimizers = results.suite.entry_names
        else:
            runs = results.runs
            models, optimizers = list(runs["model"].unique()), list(runs["optimizer"].unique())
        self._model_indices = {name: index for index, name in enumerate(models)}
        self._optimizer_indices = {
            name: index for index, name in enumerate(dict.fromkeys(optimizers))
        }

    def get_model_style(self, model: str) -> Style:
        index = self._model_indices[model]
        return Style(self._get_name(model), _COLORS[index % len(_COLORS)], index)

    def get_optimizer_style(self, optimizer: str) -> Style:
        index = self._optimizer_indices[optimizer]
        color = _COLORS[(len(self._model_indices) + index) % len(_COLORS)]
        return Style(self._get_name(optimizer), color, index)

    def get_entry_style(self, entry: Entry) -> Style:
        """Return the color of the entry's model, with the variant of its optimizer."""
        color = self.get_model_style(entry.model).color
        return Style(self._get_name(entry), color, self._optimizer_indices[entry.optimizer])
