import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from bidaf.data.preprocessing import Preprocessor
from bidaf.search.config.loader import load_search
from tests.helpers import run_local_search

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_tmp_directory(tmp_path_factory):
    """Return a temporary directory that all xdist workers share."""
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


@pytest.fixture(scope="session", autouse=True)
def isolated_environment(shared_tmp_directory):
    """Use one thread, a temporary cache, and none of the user's Ray or AWS settings."""
    torch.set_num_threads(1)
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("RAY_", "AWS_"))]:
            patch.delenv(name)
        patch.setenv("BIDAF_CACHE", str(shared_tmp_directory / "cache"))
        patch.setenv("XDG_STATE_HOME", str(shared_tmp_directory / "state"))
        patch.setenv("OMP_NUM_THREADS", "1")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")


@pytest.fixture(scope="session")
def real_data_directory():
    """Return the directory that BIDAF_TEST_DATA names, or skip the test."""
    directory = os.environ.get("BIDAF_TEST_DATA")
    if not directory or not Path(directory, "squad").is_dir():
        pytest.skip("BIDAF_TEST_DATA does not name a directory with the real data")
    return Path(directory).resolve()


@pytest.fixture(scope="session")
def preprocessor():
    return Preprocessor(load_search("fast", demo=True).data)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Put the tests of `asha_run` and `grid_run` on one xdist worker, so each run trains once."""
    for item in items:
        if {"asha_run", "grid_run"} & set(item.fixturenames):
            item.add_marker(pytest.mark.xdist_group("trained"))


@pytest.fixture(scope="session")
def asha_run(shared_tmp_directory):
    """Return a trained run of TPE with ASHA. Tests must not modify it."""
    return run_local_search(
        shared_tmp_directory / "asha_run", "embeddings", {"budget.trials": 9, "budget.epochs": 3}
    )


@pytest.fixture(scope="session")
def grid_run(shared_tmp_directory):
    """Return a trained grid of 2 subword encoders by 2 seeds. Tests must not modify it."""
    overrides = {"grid.model.subwords.encoder": ["none", "concat"], "seeds": 2, "budget.epochs": 2}
    return run_local_search(shared_tmp_directory / "grid_run", "fast", overrides | {"base": "fast"})
