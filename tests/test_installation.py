import shlex
import subprocess
import sysconfig

import pytest

from tests.helpers import ROOT, run_command


def run_program(*arguments, **options):
    process = subprocess.run(list(map(str, arguments)), capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stdout + process.stderr
    return process


@pytest.mark.ray
def test_wheel_beside_user_analysis_module_runs_suggested_command(tmp_path):
    pip_options = "--quiet", "--no-deps", "--no-index"
    run_command("pip", "wheel", *pip_options, "--no-build-isolation", "--wheel-dir", tmp_path, ROOT)
    run_command("venv", "--without-pip", tmp_path / "env")
    python = tmp_path / "env/bin/python"
    run_command("pip", "--python", python, "install", *pip_options, *tmp_path.glob("*.whl"))
    # This adds the dependencies, but not the .pth file among them that names the checkout.
    (site_packages,) = tmp_path.glob("env/lib/*/site-packages")
    (site_packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    (tmp_path / "analysis.py").write_text("raise SystemExit('the wrong analysis')")
    process = run_program(python, "-c", "import bidaf; print(bidaf.__file__)", cwd=tmp_path)
    assert process.stdout.startswith(str(site_packages))

    arguments = "run", "embeddings", "--demo", "budget.trials=2", "budget.epochs=0.2"
    process = run_program(python.with_name("bidaf-search"), *arguments, cwd=tmp_path)
    program, *arguments = shlex.split(process.stderr.splitlines()[-1].removeprefix("Next: "))
    run_program(python.with_name(program), *arguments, cwd=tmp_path)
    assert "Best trial" in (tmp_path / "report.html").read_text()


def test_search_without_gensim_refuses_only_gensim_sources(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['gensim'] = None")
    cache_directory = tmp_path / "cache"
    env = {"PYTHONPATH": str(tmp_path), "BIDAF_CACHE": str(cache_directory)}
    process = run_command("bidaf.search", "run", "quick", cwd=tmp_path, env=env, expect=2)
    assert "bidaf.build_gensim" in process.stderr
    assert not any(path.is_file() for path in cache_directory.rglob("*")), "It began to download."
    arguments = "train", "fast", "--demo", "budget.epochs=0.2"
    assert "F1" in run_command("bidaf", *arguments, cwd=tmp_path, env=env).stdout
