import csv
import json
import subprocess
import sys
from collections import Counter

import pytest

from fsl import api
from tests.helpers import TINY

pytestmark = pytest.mark.stack

IN_A_FRESH_PROCESS = """
import json, sys
from pathlib import Path
import mlflow, pandas
run, folder = sys.argv[1:]
version = mlflow.register_model(f"runs:/{run}/model", "patterns").version
model = mlflow.pyfunc.load_model(f"models:/patterns/{version}")
files = sorted(Path(folder).glob("*/[01].png"))
labels = [file.parent.name if file.stem == "0" else None for file in files]
table = pandas.DataFrame({"image": [file.read_bytes() for file in files], "label": labels})
answers = model.predict(table)
strict = model.predict(table, params={"min_probability": 1.0})
code = sys.modules["fsl"].__file__
print(json.dumps([answers.to_dict("split"), int(strict.label.isna().sum()), code]))
"""


def test_a_registered_model_predicts_the_same_in_a_fresh_process(
    client, patterns, patterns_folder, tmp_path, monkeypatch
):
    report = api.train(TINY, data=str(patterns.root), workers=0, test=False)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", report.tracking_uri)
    command = [sys.executable, "-c", IN_A_FRESH_PROCESS, report.run_id, patterns_folder / "test"]
    output = subprocess.check_output(command, text=True, cwd=tmp_path)
    answers, unsure, code = json.loads(output.splitlines()[-1])
    predictor = api.load("models:/patterns/1")
    for file in patterns_folder.glob("test/*/0.png"):
        predictor.add(file.parent.name, file)
    expected = predictor.predict(sorted(patterns_folder.glob("test/*/1.png")))
    assert answers["index"] == [1, 3, 5, 7, 9, 11] and "fsl.zip" in code
    assert answers["data"] == [[each.label, pytest.approx(each.probability)] for each in expected]
    assert unsure == sum(each.probability < 1 for each in expected) > 0


def test_evaluation_query_by_query(client, tiny_model, glyphs, tmp_path):
    file = tmp_path / "rows.csv"
    report = api.evaluate(tiny_model, data=str(glyphs.root), episodes=30, rows=str(file))
    rows = list(csv.DictReader(file.open(encoding="utf-8")))
    assert Counter(row["episode"] for row in rows) == {str(number): 75 for number in range(30)}
    assert all(f"{row['truth']}/" in row["file"] for row in rows)
    wrong = Counter((r["truth"], r["prediction"]) for r in rows if r["truth"] != r["prediction"])
    assert 1 - wrong.total() / len(rows) == pytest.approx(report.accuracy)
    hardest, worst = report.classes[0], report.confusions[0]
    own = [row["prediction"] == hardest.name for row in rows if row["truth"] == hardest.name]
    assert (hardest.accuracy, hardest.queries) == (sum(own) / len(own), len(own))
    assert worst.queries == wrong[worst.truth, worst.prediction] == max(wrong.values())
    logged = {each.path for each in client.list_artifacts(report.run_id)}
    assert {"classes.json", "confusions.json"} <= logged
