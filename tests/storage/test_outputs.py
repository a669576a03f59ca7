import gzip
import json
import stat

import pytest

from analysis import curves, ensemble, report
from bidaf import Run, UserError, evaluate, predict
from bidaf.storage.outputs import OutputFile
from tests.helpers import CASES, copy_run, run_command

DATA = CASES / "gold.json"


@pytest.fixture
def run(grid_run, tmp_path):
    return copy_run(grid_run, tmp_path / "run")


def read_tree(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_output_replaces_only_unmodified_output_of_same_kind(tmp_path):
    path = tmp_path / "out.txt"
    path.touch()
    for content in "first", "second":
        OutputFile(path, "table").write(content)
    with pytest.raises(UserError, match="--force"):
        OutputFile(path, "chart")
    path.write_text("second, edited")
    with pytest.raises(UserError, match="--force"):
        OutputFile(path, "table")
    OutputFile(path, "table", force=True).write("third")
    assert path.read_text() == "third"


def test_output_retains_permissions_and_rejects_read_only_file(tmp_path):
    path, link = tmp_path / "out.txt", tmp_path / "link.txt"
    OutputFile(path, "table").write("first")
    path.chmod(0o600)
    link.symlink_to(path)
    OutputFile(link, "table").write("second")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600 and link.is_symlink()
    path.chmod(0o444)
    with pytest.raises(UserError, match="read-only"):
        OutputFile(path, "table", force=True)
    assert path.read_text() == "second"


@pytest.mark.parametrize("name", ["run.json", "model.json", "lease.json", "trials/0009/trial.json"])
def test_output_inside_run_is_rejected_even_with_force(run, name):
    with pytest.raises(UserError, match="part of the run or model"):
        OutputFile(run / name, "table", force=True)


def test_commands_leave_existing_files_intact(run, tmp_path):
    (tmp_path / "charts").mkdir()
    for name in "train.json", "report.html", "curves.svg", "charts/errors.svg", "table.csv":
        (tmp_path / name).write_text("user content")
    expected_files = read_tree(tmp_path)
    for write in (
        lambda: predict(run, DATA, tmp_path / "train.json"),
        lambda: predict(run, DATA, tmp_path / "new.json", no_answer_out=run / "model.json"),
        lambda: curves(run, tmp_path / "curves.svg"),
        lambda: report(run, tmp_path / "report.html"),
        lambda: report(run, tmp_path / "new.html", charts_out=tmp_path / "charts", format="svg"),
        lambda: ensemble(run, run / "trials/0007"),
    ):
        with pytest.raises(UserError, match="Give another"):
            write()
    run_command("analysis", "leaderboard", run, "--out", run / "run.json", expect=2)
    run_command(
        "analysis", "compare", run, "--by", "seed", "--out", tmp_path / "table.csv", expect=2
    )
    assert read_tree(tmp_path) == expected_files


def test_report_previous_output_is_replaced_without_force(run):
    for by in None, "seed":
        report(run, run / "report.html", by=by, charts_out=run / "charts", format="svg")
    assert "seed" in (run / "charts/curves.svg").read_text()


def test_output_gz_name_is_compressed(run, tmp_path):
    expected = evaluate(DATA, predict(run, DATA, tmp_path / "out.csv.gz"))
    assert gzip.decompress((tmp_path / "out.csv.gz").read_bytes()).startswith(b"Id,Predicted")
    assert evaluate(DATA, tmp_path / "out.csv.gz") == expected
    run_command("analysis", "leaderboard", run, "--out", tmp_path / "board.json.gz")
    assert len(json.loads(gzip.decompress((tmp_path / "board.json.gz").read_bytes()))) == 4


def test_output_uri_is_not_a_relative_path(run, tmp_path, monkeypatch):
    monkeypatch.chdir(run)
    uri = (tmp_path / "new files/out.json").as_uri()
    expected = evaluate(DATA, predict(run, DATA, uri))
    assert evaluate(DATA, tmp_path / "new files/out.json") == evaluate(DATA, uri) == expected
    with pytest.raises(UserError, match="Cannot open"):
        predict(run, DATA, "unknown://bucket/out.json")
    assert not list(run.glob("*:"))


def test_output_stdout_works_in_a_pipe(run):
    result = run_command("analysis", "leaderboard", run, "--json", "--out", "/dev/stdout")
    assert len(json.loads(result.stdout)) == 4


def test_ensemble_repeated_retains_test_scores_and_edited_model_card(run, tmp_path):
    model, model_card = tmp_path / "model", tmp_path / "model/README.md"
    expected = ensemble(run, model, members="0,1", test=True).scores["test"]
    ensemble(run, model, members="0,1")
    assert "Test: ensemble as exported" in model_card.read_text()
    assert Run(run).count_test_evaluations() == 1
    model_card.write_text("My notes")
    ensemble(run, model, members="0,1")
    assert json.loads((model / "model.json").read_text())["scores"]["test"] == expected
    assert model_card.read_text() == "My notes"
    assert "test" not in ensemble(run, model, members="2", force=True).scores
    assert [path.read_text() for path in model.glob("README.*.md")] == ["My notes"]
    assert "Test:" not in model_card.read_text()
