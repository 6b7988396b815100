import base64
import csv
import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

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
    # In one batch, as the table's are: on some CPUs a single image is rounded differently.
    predictor.add_labelled(
        [(f, f.parent.name) for f in sorted(patterns_folder.glob("test/*/0.png"))]
    )
    expected = predictor.predict(sorted(patterns_folder.glob("test/*/1.png")))
    assert answers["index"] == [1, 3, 5, 7, 9, 11] and "fsl.zip" in code
    assert answers["data"] == [[p.label, pytest.approx(p.probability), None] for p in expected]
    assert unsure == sum(each.probability < 1 for each in expected) > 0


def test_a_served_model_has_its_support_and_answers_as_predict_does(
    fsl, client, tiny_model, patterns_folder, tmp_path
):
    import requests

    support, out = patterns_folder / "test", tmp_path / "served"
    options = ["--support", support, "--head", "whitened", "--register", "pets", "--out", out]
    report = json.loads(fsl("export", tiny_model, *options, "--json")[1])
    assert report["registered"] == "models:/pets/1"
    assert fsl("export", tiny_model, *options)[0] == 2
    files = sorted(patterns_folder.glob("[tv][ea]*/*/0.png"))
    request = {
        "dataframe_records": [{"image": base64.b64encode(f.read_bytes()).decode()} for f in files],
        "params": {"min_familiarity": 0.01},
    }
    with serving(report["registered"], client.tracking_uri, tmp_path) as address:
        found = requests.post(f"{address}/invocations", json=request).json()["predictions"]
        request["dataframe_records"][3]["image"] = "AAAA"
        refusal = requests.post(f"{address}/invocations", json=request)
    assert refusal.status_code == 400 and "row 3" in refusal.text
    expected = api.load(out, support, head="whitened").predict(files, min_familiarity=0.01)
    assert {each.label is None for each in expected} == {True, False}
    for row, each in zip(found, expected, strict=True):
        assert row == pytest.approx(each.model_dump(include={*row}), abs=1e-3) and len(row) == 3


@contextmanager
def serving(uri, tracking_uri, folder):
    import requests

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["mlflow", "models", "serve", "-m", uri, "-p", str(port), "--env-manager", "local"]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"MLFLOW_TRACKING_URI": tracking_uri, "PATH": path}
    server = subprocess.Popen(command, env=environment, cwd=folder, start_new_session=True)
    try:
        for _ in range(600):
            assert server.poll() is None
            with suppress(requests.ConnectionError):
                if requests.get(f"http://127.0.0.1:{port}/ping").ok:
                    break
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}"
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def test_all_classes_of_all_splits_under_a_fitted_head(fsl, client, tiny_model, patterns):
    def evaluate(*options):
        task = ["--way", "all", "--split", "all", "--shot", 3, "--episodes", 4, "--json"]
        return json.loads(fsl("evaluate", tiny_model, "--data", patterns.root, *task, *options)[1])

    unseen, every = evaluate(), evaluate("--include-trained", "--head", "whitened")
    assert (unseen["way"], unseen["head"]) == (6, "own")
    assert (every["way"], every["head"], len(every["classes"])) == (22, "whitened", 22)
    assert every["accuracy"] > 0.8 and not every["checked"]
    for option in ("--way", "--head"):
        status, _, err = fsl("evaluate", tiny_model, "--data", patterns.root, option, "most")
        assert status == 2 and option[2:] in err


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
