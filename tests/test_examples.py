"""The notebooks in examples/, each in a real kernel."""

import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.stack


@pytest.mark.parametrize(
    "name",
    [pytest.param("own-backbone", marks=[pytest.mark.ray, pytest.mark.thorough]), "own-loop"],
)
def test_it_runs_with_progress_tables_and_pictures(name, glyphs, tmp_path, client):
    import nbformat
    from nbclient import NotebookClient

    text = (Path(__file__).parents[1] / f"examples/{name}.ipynb").read_text()
    # The session's own pack, which spares rendering them again.
    notebook, progress = nbformat.reads(text.replace("builtin:glyphs", glyphs.root.uri), 4), []

    class Client(NotebookClient):
        def process_message(self, msg, *arguments):
            progress.append(msg["content"].get("data", {}).get("text/html", ""))
            return super().process_message(msg, *arguments)

    Client(notebook, timeout=600).execute(cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    shown = [output.data for output in outputs if output.output_type == "execute_result"]
    tables = "".join(each.get("text/html", "") for each in shown)
    assert any("image/png" in each for each in shown)
    assert re.search(r"<th>difference</th><td>[+-]\d", tables)
    assert float(re.search(r"<th>accuracy</th><td>([\d.]+)%", tables)[1]) > 60
    assert any("<progress value=" in each for each in progress)
    assert "<progress" not in str(outputs)
