import hashlib
import os
import shutil

import pytest

from bidaf import build_gensim

PYPROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
BACKEND = """
from pathlib import Path

Path({marker_path!r}).touch()

def prepare_metadata_for_build_wheel(directory, config_settings=None):
    path = Path(directory, "gensim-4.4.0.dist-info")
    path.mkdir()
    (path / "METADATA").write_text("Metadata-Version: 2.1\\nName: gensim\\nVersion: 4.4.0\\n")
    return path.name
"""


@pytest.fixture
def marker_path(tmp_path):
    """The file that the fake archive creates when its build backend runs."""
    return tmp_path / "backend-ran"


@pytest.fixture
def archive_path(tmp_path, marker_path, monkeypatch):
    """A fake source archive, which is the only package that pip can find."""
    source_directory = tmp_path / "gensim-4.4.0"
    source_directory.mkdir()
    (source_directory / "pyproject.toml").write_text(PYPROJECT)
    (source_directory / "backend.py").write_text(BACKEND.format(marker_path=str(marker_path)))
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "packages"))
    base_path = tmp_path / "packages" / source_directory.name
    shutil.make_archive(base_path, "gztar", tmp_path, source_directory.name)
    return tmp_path / "packages/gensim-4.4.0.tar.gz"


def test_main_wrong_hash_exits_before_archive_code_runs(
    archive_path, marker_path, monkeypatch, capfd
):
    monkeypatch.setattr(build_gensim, "is_gensim_installed", lambda: False)
    with pytest.raises(SystemExit) as exit_info:
        build_gensim.main()
    assert exit_info.value.code and not marker_path.exists()
    assert hashlib.sha256(archive_path.read_bytes()).hexdigest() in capfd.readouterr().err


def test_download_source_archive_matching_hash_is_accepted(
    archive_path, marker_path, monkeypatch, tmp_path
):
    content = archive_path.read_bytes()
    monkeypatch.setattr(build_gensim, "_ARCHIVE_SHA256", hashlib.sha256(content).hexdigest())
    assert build_gensim.download_source_archive(tmp_path).read_bytes() == content
    assert marker_path.exists()
