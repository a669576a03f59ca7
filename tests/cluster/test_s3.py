import json
import shutil
import subprocess

import pytest
from pyarrow import fs

from analysis import ensemble, leaderboard, report
from bidaf import Run, UserError, evaluate, predict
from bidaf.runs.lease import Lease
from bidaf.storage.directory import Directory
from cluster.local import find_free_port, kill_process_tree
from tests.helpers import run_command, start_process, wait_until

pytestmark = pytest.mark.ray


@pytest.fixture
def make_s3_uri(tmp_path, monkeypatch):
    """Start a SeaweedFS S3 server, and yield a function that maps a name to a URI on it."""
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS's weed is not on the PATH")
    credentials = {"accessKey": "tester", "secretKey": "tester-secret"}
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", credentials["accessKey"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", credentials["secretKey"])
    identity = {
        "name": "tester",
        "credentials": [credentials],
        "actions": ["Admin", "Read", "Write"],
    }
    (tmp_path / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = {
        f"{service}.port{suffix}": find_free_port()
        for service in ("master", "volume", "filer", "s3")
        for suffix in ("", ".grpc")
    }
    argv = ["weed", "server", "-s3", f"-dir={tmp_path}", f"-s3.config={tmp_path / 's3.json'}"]
    argv += [
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-master.telemetry=false",
        "-s3.port.iceberg=0",
    ]
    argv += ["-master.volumeSizeLimitMB=64", *(f"-{name}={port}" for name, port in ports.items())]
    with open(tmp_path / "weed.log", "w") as log:
        server = subprocess.Popen(argv, stdout=log, stderr=log)
    endpoint = f"127.0.0.1:{ports['s3.port']}"
    client = fs.S3FileSystem(
        endpoint_override=endpoint, scheme="http", region="us-east-1", allow_bucket_creation=True
    )

    def is_server_ready():
        try:
            client.create_dir("runs")
            with client.open_output_stream("runs/first") as file:
                return file.write(b"up")
        except OSError:
            return False

    try:
        wait_until(is_server_ready, server)
        yield (
            lambda name: (
                f"s3://runs/{name}?endpoint_override={endpoint}&scheme=http&region=us-east-1"
            )
        )
    finally:
        kill_process_tree(server)


def test_run_on_s3_supports_search_resume_and_analysis(make_s3_uri, tmp_path):
    run_uri = make_s3_uri("quick")
    search_args = (
        "bidaf.search",
        "run",
        "quick",
        "--demo",
        "budget.trials=3",
        "budget.epochs=2",
        "--out",
        run_uri,
    )
    driver = start_process(*search_args, log=tmp_path / "log")
    try:
        wait_until(lambda: Directory(run_uri).exists("model.json"), driver)
        assert leaderboard(run_uri)
        with pytest.raises(UserError, match="is being written"):
            Lease(Directory(run_uri))
    finally:
        kill_process_tree(driver)
    previous_trials = Run(run_uri).trials
    assert "Resuming" in run_command(*search_args).stderr
    final_trials = Run(run_uri).trials
    assert len(final_trials) == 3 and all(
        trial.state in ("completed", "stopped") for trial in final_trials
    )
    assert all(
        old.curve == new.curve[: len(old.curve)]
        for old, new in zip(previous_trials, final_trials, strict=False)
    )
    assert "3/3 trials" in run_command("bidaf.search", "status", run_uri).stdout
    result = ensemble(run_uri, make_s3_uri("model"))
    scores = evaluate("synthetic/dev", predict(make_s3_uri("model"), "synthetic/dev"))
    assert scores["f1"] == pytest.approx(result.scores["final"]["f1"], abs=0.05)
    assert "curves" in report(run_uri, tmp_path / "report.html")
    with pytest.raises(UserError, match="s3://missing"):
        Run(run_uri.replace("s3://runs", "s3://missing"))
