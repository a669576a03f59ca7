"""What each entry point loads. `make lint` checks the direction of imports."""

import importlib
import pkgutil
import re
import subprocess
import sys

import pytest

from tests.helpers import ROOT

SLOW_MODULES = {"torch", "ray", "optuna", "spacy", "gensim", "numba", "pandas"}


def list_slow_imports(code):
    script = f"import sys\n{code}\nprint(*sys.modules)"
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, cwd=ROOT
    )
    assert result.returncode == 0, result.stderr
    return SLOW_MODULES & set(result.stdout.splitlines()[-1].split())


def test_training_imports_only_torch():
    assert list_slow_imports("import bidaf.train.trial_runner, benchmarks.training") == {"torch"}


def test_status_and_analysis_import_neither_ray_nor_torch(grid_run, tmp_path):
    run = repr(str(grid_run.directory))
    code = f"""
import analysis, bidaf.cli.search_commands, bidaf.inference.prediction_files
bidaf.cli.search_commands.status({run})
bidaf.cli.search_commands.config({run}), bidaf.cli.search_commands.logs({run}, trial=0)
analysis.leaderboard({run}), analysis.compare({run}, "subwords")
analysis.ensemble({run}, {str(tmp_path)!r})
"""
    assert list_slow_imports(code) <= {"pandas"}


def test_ask_imports_only_torch_and_spacy(grid_run):
    code = f"import bidaf\nbidaf.Predictor({str(grid_run.directory)!r}).ask('Who?', 'Ann.')"
    assert list_slow_imports(code) == {"torch", "spacy"}


@pytest.mark.parametrize("name", ["bidaf", "bidaf.search", "analysis"])
def test_lazy_exports_resolve_and_shadow_no_module(name):
    package = importlib.import_module(name)
    module_names = {module.name for module in pkgutil.iter_modules(package.__path__)}
    assert len(package.__all__) >= 6 and not module_names & set(package.__all__)
    assert all(getattr(package, export).__doc__ for export in package.__all__)


def test_private_ray_api_is_used_in_one_module():
    pattern = re.compile(r"(?<![\w.])ray\._|_temp_dir")
    paths = [path for path in ROOT.glob("bidaf/**/*.py") if pattern.search(path.read_text())]
    assert [path.name for path in paths] == ["_compat.py"]
