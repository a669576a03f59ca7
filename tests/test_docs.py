"""The examples and claims of the manual."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from bidaf.runs.reader import Run
from bidaf.runs.schema import Evaluation
from bidaf.search import load_search
from cluster.local import kill_process_tree
from docs.generate import PAGE_RENDERERS
from tests.helpers import ROOT, read_best_weights, read_trials, run_command, wait_until


def read_code_blocks(path, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / path).read_text(), re.S)


@pytest.mark.ray
def test_readme_commands_succeed(tmp_path):
    lines = "".join(read_code_blocks("README.md", "sh")).replace("\\\n", "").splitlines()
    commands = [shlex.split(line, comments=True) for line in lines if line.startswith("python -m")]
    assert len(commands) >= 6
    for _, _, module, subcommand, *arguments in commands:
        if subcommand in ("run", "check"):
            arguments += ["--demo", "budget.trials=2", "budget.epochs=0.2"]
        if subcommand == "run":
            arguments += ["--out", f"runs/{Path(arguments[0]).stem}"]
        arguments = [argument.replace("squad-v2/", "synthetic/") for argument in arguments]
        run_command(module, subcommand, *arguments, cwd=tmp_path)
    assert json.loads((tmp_path / "predictions.json").read_text())


@pytest.mark.ray
def test_how_to_commands_succeed_and_config_reproduces_the_winner(tmp_path):
    (tmp_path / "search.yaml").write_text(read_code_blocks("docs/how-to.md", "yaml")[0])
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    demo = (
        " --demo budget.epochs=0.2 asha.first_rung=0.1 asha.least_steps=1 resources.concurrency=1"
    )
    first_directory, outputs, background = tmp_path / "runs/first", {}, None
    lines = "".join(read_code_blocks("docs/how-to.md", "sh")).replace("\\\n", "").splitlines()
    try:
        for line in lines:
            if line == "wait":
                assert background.wait(600) == 0
                continue
            name, command = line.split()[3], line.removesuffix("&").removeprefix("python")
            command = f"exec {shlex.quote(sys.executable)}{command}{demo * (name == 'run')}"
            options = {"shell": True, "cwd": tmp_path, "env": environment, "text": True}
            if line.endswith("&"):
                background = subprocess.Popen(command, **options)
                continue
            if name == "stop":
                wait_until(lambda: len(read_trials(first_directory)) > 5)
            outputs[name] = subprocess.check_output(command, timeout=600, **options)
    finally:
        if background and background.poll() is None:
            kill_process_tree(background)

    first, second, best = (Run(tmp_path / "runs" / name) for name in ("first", "second", "best"))
    assert len(first.trials) == 7 and len(first.manifest.revisions) == 1
    assert [t.settings["model.encoder.cell"] for t in first.trials if t.is_added] == ["gru"]
    assert [len(configs) > 4 for configs in second.manifest.search.warm_start_trials.values()] == [
        True
    ]
    winner = first.rank_trials()[0][0]
    assert best.manifest.rungs == first.manifest.rungs != []
    curve = best.trials[0].curve[: len(winner.curve)]  # The winner may have been stopped.
    assert [e.nll for e in curve] == [e.nll for e in winner.curve]
    if winner.state == "completed":
        assert read_best_weights(best) == read_best_weights(first, winner.number)
    assert f"The search's winner, trial {winner.number}," in outputs["retrain"]
    assert [trial.state for trial in read_trials(tmp_path / "runs/confirmed")] == ["completed"] * 4


@pytest.mark.ray
def test_python_example_trains_accurate_model(tmp_path):
    (example,) = read_code_blocks("docs/analysis.md", "python")
    output = subprocess.check_output([sys.executable, "-c", example], cwd=tmp_path, text=True)
    assert float(output.split()[-1]) > 80


@pytest.mark.ray
def test_extending_examples_run_in_one_search(tmp_path):
    plugin_source = "\n".join(read_code_blocks("docs/extending.md", "python")[1:])
    (tmp_path / "components.py").write_text(plugin_source)
    (tmp_path / "search.yaml").write_text(read_code_blocks("docs/extending.md", "yaml")[1])
    overrides = ["model.encoder.cell=elman", "train.schedule.kind=quadratic", "budget.trials=6"]
    overrides += ["budget.epochs=0.2", "resources.concurrency=1"]
    arguments = "run", "search.yaml", "--demo", *overrides, "--out", "run"
    run_command("bidaf.search", *arguments, cwd=tmp_path, env={"BIDAF_PLUGINS": "components"})

    trials = Run(tmp_path / "run").trials
    assert {trial.state for trial in trials} == {"completed", "stopped"}
    logged = list(map(json.loads, (tmp_path / "ended.jsonl").read_text().splitlines()))
    assert logged == [{"trial": trial.number, "state": trial.state} for trial in trials]
    values = [value for trial in trials for value in trial.params.values()]
    assert len(set(values)) < len(values), "No trial inherited a value."
    assert not list(tmp_path.glob("run/trials/*/events.*"))


@pytest.mark.parametrize(
    "text", read_code_blocks("docs/search-files.md", "yaml"), ids=["space", "limits", "grid"]
)
def test_search_file_examples_are_valid(tmp_path, text):
    (tmp_path / "example.yaml").write_text(text)
    assert load_search(tmp_path / "example.yaml").max_trials > 1


@pytest.mark.parametrize("path", PAGE_RENDERERS, ids=lambda path: path.name)
def test_generated_page_is_current(path):
    assert path.read_text() == PAGE_RENDERERS[path](), "Run: make docs"


def test_analysis_page_defines_every_column(asha_run):
    trial_columns = {name for name in asha_run.trials_table().column_names if "." not in name}
    page = (ROOT / "docs/analysis.md").read_text()
    assert not [
        name for name in {*trial_columns, *Evaluation.model_fields} if f"`{name}`" not in page
    ]


@pytest.mark.parametrize(
    "path", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda path: path.name
)
def test_relative_links_resolve(path):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text()):
        target = path.parent / name if name else path
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
