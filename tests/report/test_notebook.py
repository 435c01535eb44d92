"""The example notebook, executed in a Jupyter kernel."""

import nbformat
import pytest
from nbclient import NotebookClient

import fork_server
from support import ROOT

FORK_SERVER_CELL = f"""
import runpy
runpy.run_path({fork_server.__file__!r})["patch_worker_launch"]()
"""
METRIC_REDEFINITION_CELL = """
bench.execution.progress._BAR_INTERVAL_SECONDS = 0

def brier(y, prediction):
    return np.mean((y - prediction) ** POWER)

brier_scores = []
for POWER in (2, 4):
    runs = bench.run(X, y, models={"mine": mine}, folds=3, metric=brier).runs
    brier_scores.append(runs.brier.mean())
assert brier_scores[0] > brier_scores[1] > 0
assert bench.verify(own).passed
assert Roots.fit.__globals__ is globals()
"""


class RecordingClient(NotebookClient):
    """Records the HTML of each display update in `updates`."""

    updates = ()

    def _update_display_id(self, display_id, message):
        self.updates += (message["content"]["data"].get("text/html", ""),)
        super()._update_display_id(display_id, message)


@pytest.mark.slow
def test_example_notebook_displays_tables_figures_and_progress():
    notebook = nbformat.read(ROOT / "examples/tour.ipynb", as_version=4)
    notebook.cells.insert(0, nbformat.v4.new_code_cell(FORK_SERVER_CELL))
    notebook.cells.append(nbformat.v4.new_code_cell(METRIC_REDEFINITION_CELL))
    client = RecordingClient(notebook, timeout=300)
    client.execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert [output.text for output in outputs if output.output_type == "stream"] == []
    displayed = [output.data for output in outputs if output.output_type == "execute_result"]
    inspection, results, merged, comparison = (data["text/html"] for data in displayed[:4])
    assert all("<table>" in html for html in (inspection, results, merged, comparison))
    assert "mean radius" in inspection
    assert results.count("<img") == 1
    assert "Recommendation: " in results
    assert "mine/default" in merged
    assert "The gate" in comparison
    assert any("<progress" in html and "left" in html for html in client.updates)
