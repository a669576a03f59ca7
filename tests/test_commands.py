import inspect
import json
import os
import re
import subprocess
import sys
import tomllib

import pytest

import analysis.__main__
from bidaf import Run
from bidaf.cli import model_commands, search_commands
from bidaf.cli.console import print_result
from bidaf.cli.program import run_cli
from bidaf.formatting import build_table
from tests.helpers import ROOT, run_command

PROGRAMS = model_commands, search_commands, analysis.__main__
CELL_PLUGIN = """
from bidaf.model.settings import CELLS

CELLS["custom"] = CELLS["gru"]
"""


@pytest.fixture
def run_echo(monkeypatch, capsys):
    """Return a function that runs a command and returns the arguments that it received."""

    def echo(*args: str, text: str = "", count: int = 0, verbose: bool = False) -> None:
        print(json.dumps([args, text, count, verbose]))

    def run_echo(*args):
        monkeypatch.setattr(sys, "argv", ["program", "echo", *args])
        monkeypatch.setattr("signal.signal", lambda *_: None)
        run_cli("program", {"echo": echo})
        return json.loads(capsys.readouterr().out)

    return run_echo


@pytest.mark.parametrize(
    "text", ["C# or F#", "Paris, France", "1984", "[a]", "None", "-5 °C", "'\"\\", "-"]
)
def test_run_cli_text_argument_is_passed_verbatim(run_echo, text):
    assert run_echo("--verbose", text, "--text", text, "--count=3") == [[text], text, 3, True]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--cuont", "3"], "Did you mean --count?"),
        (["--count", "many"], "an integer"),
        (["--text"], "needs a value"),
        (["--budget.trials=3"], "without dashes"),
    ],
)
def test_run_cli_invalid_flag_exits_2_before_the_command_runs(run_echo, capsys, args, message):
    with pytest.raises(SystemExit, match="2"):
        run_echo(*args)
    output = capsys.readouterr()
    assert message in output.err and not output.out


@pytest.mark.parametrize("text", ["-h", "--help"])
def test_run_cli_help_flag_as_a_value_is_passed_as_text(run_echo, text):
    assert run_echo("--text", text, "--", text) == [[text], text, 0, False]


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda module: module.__name__)
def test_help_describes_every_argument(program, monkeypatch, capsys):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr(sys, "argv", ["program", "--help"])
    program.main()
    names = re.findall(r"^     (\w+)$", capsys.readouterr().out, re.MULTILINE)
    assert len(names) >= 4
    for name in names:
        monkeypatch.setattr(sys, "argv", ["program", name, "--help"])
        program.main()
        output, function = capsys.readouterr().out, getattr(program, name)
        for parameter in inspect.signature(function).parameters:
            assert function.__doc__.split(f"  {parameter}: ")[1].splitlines()[0] in output


@pytest.mark.parametrize(
    "args",
    [
        ("bidaf.search", "status", "missing-path"),
        ("bidaf.search", "run", "embeddings", "data.train=missing-path", "data.dev=missing-path"),
        ("bidaf", "evaluate", "missing-path", "missing-path"),
        ("bidaf", "predict", "missing-path", "synthetic/dev", "--out", "out.json"),
        ("analysis", "report", "missing-path"),
    ],
)
def test_command_missing_path_exits_2_with_one_message_and_no_files(tmp_path, args):
    (message,) = run_command(*args, expect=2, cwd=tmp_path).stderr.splitlines()
    assert "missing-path" in message and not list(tmp_path.iterdir())


def write_console_script(directory, name):
    """Write the script that an installer generates for `name`, and return its command."""
    scripts = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]
    module, function = scripts[name].split(":")
    directory.mkdir(exist_ok=True)
    (directory / name).write_text(f"from {module} import {function}\n{function}()\n")
    return [sys.executable, directory / name]


@pytest.mark.ray
@pytest.mark.parametrize("is_script", [False, True], ids=["module", "script"])
def test_plugin_in_working_directory_loads_in_driver_workers_and_ask(tmp_path, is_script):
    """`python -m` puts the working directory on `sys.path`, and a console script does not."""

    def run_program(script_name, module, *args):
        command = [sys.executable, "-m", module]
        if is_script:
            command = write_console_script(tmp_path / "bin", script_name)
        env = os.environ | {"BIDAF_PLUGINS": "cell_plugin", "PYTHONPATH": str(ROOT)}
        result = subprocess.run(
            [*command, *args], cwd=tmp_path, env=env, capture_output=True, text=True, timeout=600
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    (tmp_path / "cell_plugin.py").write_text(CELL_PLUGIN)
    overrides = "model.encoder.cell=custom", "budget.epochs=0.05"
    run_program("bidaf-search", "bidaf.search", "run", "fast", "--demo", *overrides, "--out", "run")
    (trial,) = Run(tmp_path / "run").trials
    assert (trial.state, trial.settings["model.encoder.cell"]) == ("completed", "custom")
    output = run_program("bidaf", "bidaf", "ask", "run", "--context", "Ann.", "--question", "Who?")
    assert "no_answer_probability" in output


def test_print_result_markup_is_literal_and_escapes_are_removed(capsys):
    print_result(build_table(["[red]"], [["[/bold] :smile: \x1b[2J"]]))
    output = capsys.readouterr().out
    assert "[red]" in output and "[/bold] :smile:" in output and "\x1b" not in output


def test_print_result_piped_table_has_one_aligned_line_per_row(capsys):
    print_result(build_table(["name", "F1"], [["日本\nx", 1.5], ["[bold]", None]]))
    print_result(build_table([], []))
    assert capsys.readouterr().out == "name     F1\n────────────\n日本 x   1.5\n[bold]\n\n\n"
