"""OpenML tasks, served by a loopback server that implements the API that `openml` calls."""

import logging
import sys
import threading
from hashlib import md5
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import openml
import pandas as pd
import pytest
from sklearn.model_selection import RepeatedKFold

import bench
from bench.data.sources import fetch_task
from support import get_prediction_hashes, make_suite, make_table, run

TASK_ID = 363624
XML_NAMESPACE = 'xmlns:oml="http://openml.org/openml"'
SPLITTER = RepeatedKFold(n_splits=3, n_repeats=2, random_state=0)


def build_responses(address, task="binary", task_type_id=1):
    """Return OpenML's responses for one task, by URL path."""
    frame = make_table(task).assign(row_id=np.arange(300)[::-1])
    labels = "numeric" if task == "regression" else "{no,yes}"
    types = ["numeric"] * 3 + ["{blue,green,red}", labels, "numeric"]
    data = "@relation synthetic\n"
    data += "".join(
        f"@attribute {name} {arff_type}\n" for name, arff_type in zip(frame, types, strict=True)
    )
    data += "@data\n" + frame.to_csv(header=False, index=False, na_rep="?")
    splits = "@relation splits\n@attribute type {TRAIN,TEST}\n"
    splits += "".join(f"@attribute {name} numeric\n" for name in ("rowid", "repeat", "fold"))
    splits += "@data\n" + "".join(
        f"{subset},{row},{split_index // 3},{split_index % 3}\n"
        for split_index, pair in enumerate(SPLITTER.split(frame))
        for subset, rows in zip(("TRAIN", "TEST"), pair, strict=True)
        for row in rows
    )
    features = "".join(
        f"<oml:feature><oml:index>{index}</oml:index><oml:name>{name}</oml:name>"
        "<oml:data_type>numeric</oml:data_type></oml:feature>"
        for index, name in enumerate(frame)
    )
    return {
        f"/api/v1/xml/task/{TASK_ID}": f"""<oml:task {XML_NAMESPACE}>
            <oml:task_id>{TASK_ID}</oml:task_id>
            <oml:task_type_id>{task_type_id}</oml:task_type_id>
            <oml:task_type>Type {task_type_id}</oml:task_type>
            <oml:input name="source_data"><oml:data_set><oml:data_set_id>7</oml:data_set_id>
              <oml:target_feature>y</oml:target_feature></oml:data_set></oml:input>
            <oml:input name="estimation_procedure"><oml:estimation_procedure>
              <oml:id>1</oml:id><oml:type>crossvalidation</oml:type>
              <oml:data_splits_url>{address}/splits.arff</oml:data_splits_url>
              <oml:parameter name="number_repeats">2</oml:parameter>
              <oml:parameter name="number_folds">3</oml:parameter>
            </oml:estimation_procedure></oml:input></oml:task>""",
        "/api/v1/xml/data/7": f"""<oml:data_set_description {XML_NAMESPACE}><oml:id>7</oml:id>
            <oml:name>synthetic</oml:name><oml:version>1</oml:version><oml:format>ARFF</oml:format>
            <oml:licence>CC0</oml:licence><oml:url>{address}/data.arff</oml:url>
            <oml:row_id_attribute>row_id</oml:row_id_attribute>
            <oml:md5_checksum>{md5(data.encode()).hexdigest()}</oml:md5_checksum>
            </oml:data_set_description>""",
        "/api/v1/xml/data/features/7": f"""<oml:data_features {XML_NAMESPACE}>{features}
            </oml:data_features>""",
        "/data.arff": data,
        "/splits.arff": splits,
    }


@pytest.fixture
def server(tmp_path, monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            error_body = (
                f"<oml:error {XML_NAMESPACE}><oml:code>151</oml:code>"
                "<oml:message>Unknown task</oml:message></oml:error>"
            )
            response = self.server.responses.get(self.path, (412, error_body))
            if isinstance(response, threading.Event):  # A stalled server sends nothing.
                response.wait()
                return
            status, body = response if isinstance(response, tuple) else (200, response)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.address = f"http://127.0.0.1:{server.server_port}"
        server.responses = build_responses(server.address)
        monkeypatch.setattr(openml.config, "server", f"{server.address}/api/v1/xml")
        monkeypatch.setattr(openml.config, "connection_n_retries", 1)
        monkeypatch.setattr(openml.config, "_root_cache_directory", tmp_path / "openml")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def make_task_suite(**keys):
    dataset = {"task": {"openml": TASK_ID} | keys}
    return {"datasets": ["task"], "dataset": dataset, "entries": ["lightgbm/default"], "seeds": 1}


@pytest.mark.slow
@pytest.mark.parametrize(("task", "task_type_id"), [("binary", 1), ("regression", 2)])
def test_task_uses_official_splits_and_package_cache(server, task, task_type_id):
    server.responses = build_responses(server.address, task, task_type_id)
    results = run(make_task_suite(), out="results")
    expected = run(
        make_table(task), target="y", outer=SPLITTER, models="lightgbm", optimizers="default"
    )
    assert get_prediction_hashes(results) == get_prediction_hashes(expected)
    assert results.leaderboard.filter(like="_low").equals(expected.leaderboard.filter(like="_low"))
    assert results.manifest.datasets[0].credit.startswith(f"OpenML task {TASK_ID}")
    server.responses = {}
    assert bench.verify("results", workers=1).passed
    assert len(run(make_task_suite(), folds=2).runs) == 2


@pytest.mark.slow
def test_built_in_suite_uses_tabarena_caravan_task(server):
    assert set(bench.dry_run("tabarena-caravan").runs) == {6}


@pytest.mark.parametrize(
    ("path", "response", "message"),
    [
        (f"/api/v1/xml/task/{TASK_ID}", None, "Unknown task"),
        (f"/api/v1/xml/task/{TASK_ID}", (503, "<html>Down"), "cannot be used"),
        ("/data.arff", "@relation truncated", "Checksum"),
        ("/splits.arff", "nonsense", "cannot be used"),
    ],
)
def test_server_failure_is_reported_and_not_cached(server, path, response, message):
    valid_responses = dict(server.responses)
    server.responses.pop(path)
    server.responses |= {path: response} if response else {}
    with pytest.raises(bench.UserError, match=message):
        run(make_task_suite())
    server.responses = valid_responses
    assert len(run(make_task_suite()).runs) == 6


def test_unsupported_task_connection_error_and_missing_package_are_reported(server, monkeypatch):
    server.responses = build_responses(server.address, task_type_id=5)
    with pytest.raises(bench.UserError, match="no classification or regression"):
        run(make_task_suite())
    server.shutdown()
    server.server_close()
    with pytest.raises(bench.UserError, match="ConnectionError"):
        run(make_task_suite(openml=1))
    monkeypatch.setitem(sys.modules, "openml", None)
    with pytest.raises(bench.UserError, match="the extra `openml`"):
        run(make_task_suite())


def serve_sparse_table(server, frame):
    """Serve `frame` as sparse ARFF, which omits zeros and the first value of a nominal column."""
    header = server.responses["/data.arff"].partition("@data\n")[0]
    lines = []
    for row in frame.assign(row_id=np.arange(len(frame))).itertuples(index=False):
        cells = [
            f"{index} {'?' if pd.isna(value) else value}"
            for index, value in enumerate(row)
            if value not in (0, "blue", "no")
        ]
        lines.append("{" + ",".join(cells) + "}\n")
    old_checksum = md5(server.responses["/data.arff"].encode()).hexdigest()
    server.responses["/data.arff"] = content = header + "@data\n" + "".join(lines)
    server.responses["/api/v1/xml/data/7"] = (
        server.responses["/api/v1/xml/data/7"]
        .replace(">ARFF<", ">Sparse_ARFF<")
        .replace(old_checksum, md5(content.encode()).hexdigest())
    )


@pytest.mark.parametrize(("task", "task_type_id"), [("binary", 1), ("regression", 2)])
def test_sparse_task_keeps_zeros_missing_values_and_nominal_values(server, task, task_type_id):
    server.responses = build_responses(server.address, task, task_type_id)
    expected = make_table(task)
    numeric_columns = expected.select_dtypes("number").columns
    expected[numeric_columns] = expected[numeric_columns].clip(lower=0)
    serve_sparse_table(server, expected)
    actual = fetch_task(TASK_ID)[0]
    pd.testing.assert_frame_equal(actual.astype(expected.dtypes), expected)
    assert actual.colour.dtype == "category"
    results = run(make_task_suite())
    assert (results.manifest.datasets[0].rows, set(results.runs.status)) == (300, {"ok"})


def test_overlapping_official_splits_are_rejected(server):
    first_train_row = next(SPLITTER.split(make_table()))[0][0]
    server.responses["/splits.arff"] += f"TEST,{first_train_row},0,0\n"
    with pytest.raises(bench.UserError, match="1 of its 101 test rows are also training rows"):
        run(make_task_suite())
    assert len(run(make_task_suite(), folds=2).runs) == 2


@pytest.mark.slow
def test_repeats_selects_first_official_repeats(server):
    first_repeat = run(make_task_suite(repeats=1))
    assert get_prediction_hashes(first_repeat) == get_prediction_hashes(run(make_task_suite()))[:3]
    with pytest.raises(bench.UserError, match="`repeats` needs `openml`"):
        run(make_suite({"repeats": 1}))


def test_stalled_server_times_out(server, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "bench")
    monkeypatch.setattr("bench.data.sources.REQUEST_TIMEOUT_SECONDS", 0.2)
    server.responses[f"/api/v1/xml/task/{TASK_ID}"] = release = threading.Event()
    try:
        with pytest.raises(bench.UserError, match="ReadTimeout"):
            run(make_task_suite())
    finally:
        release.set()
    assert f"Loading OpenML task {TASK_ID}" in caplog.text
