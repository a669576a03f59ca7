"""Downloading the data sets and vectors that have a built-in name."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from bidaf.data import source_specs
from bidaf.data.source_specs import SourceKind, parse_source
from bidaf.errors import StorageError, UserError
from bidaf.log import get_logger
from bidaf.storage.cache import CACHE_ENV_VAR, get_cache_directory

logger = get_logger(__name__)


@dataclass(frozen=True)
class RemoteFile:
    """A URL, the checksum of its content as `ALGORITHM:HEX`, and other URLs with that content."""

    url: str
    checksum: str
    mirrors: tuple[str, ...] = ()

    def matches(self, path: Path) -> bool:
        """Return True if `path` exists and has the checksum."""
        if not path.exists():
            return False
        algorithm, _, digest = self.checksum.partition(":")
        with path.open("rb") as file:
            return hashlib.file_digest(file, algorithm).hexdigest() == digest


_SQUAD_BASE_URL = "https://rajpurkar.github.io/SQuAD-explorer/dataset/"
_SQUAD_DEV_FILE = RemoteFile(
    _SQUAD_BASE_URL + "dev-v2.0.json",
    "sha256:80a5225e94905956a6446d296ca1093975c4d3b3260f1d6c8f68bc2ab77182d8",
)
REMOTE_FILES = {
    source_specs.SQUAD_TRAIN: RemoteFile(
        _SQUAD_BASE_URL + "train-v2.0.json",
        "sha256:68dcfbb971bd3e96d5b46c7177b16c1a4e7d4bdef19fb204502738552dede002",
    ),
    source_specs.SQUAD_DEV: _SQUAD_DEV_FILE,
    source_specs.SQUAD_TEST: _SQUAD_DEV_FILE,
    source_specs.GLOVE: RemoteFile(
        "https://downloads.cs.stanford.edu/nlp/data/glove.840B.300d.zip",
        "sha256:c06db255e65095393609f19a4cfca20bf3a71e20cc53e892aafa490347e3849f",
        ("https://huggingface.co/stanfordnlp/glove/resolve/main/glove.840B.300d.zip",),
    ),
    source_specs.WORD2VEC: RemoteFile(
        "https://github.com/piskvorky/gensim-data/releases/download/"
        "word2vec-google-news-300/word2vec-google-news-300.gz",
        "sha256:cdd97c3b73abcd8e1437ad3837b8faf98fc21258f61f031721fe3e2096ed89d9",
    ),
}


def _download_from(url: str, remote_file: RemoteFile, path: Path) -> str | None:
    """Create `path` from `url`, or return why that failed. An incomplete file is retained."""
    from bidaf.data.http_transfer import TRANSFER_ERRORS, fetch_url

    partial_path = path.with_name(f"{path.name}.part")
    # If a resumed file is corrupt, its older part may be the cause.
    for _ in range(2 if partial_path.exists() else 1):
        try:
            fetch_url(url, partial_path)
        except TRANSFER_ERRORS as error:
            status_code = getattr(getattr(error, "response", None), "status_code", None)
            return f"HTTP {status_code}" if status_code else type(error).__name__
        if remote_file.matches(partial_path):
            partial_path.replace(path)
            return None
        partial_path.unlink()
    return "the content does not match its checksum"


def _download(source: str, remote_file: RemoteFile, path: Path) -> None:
    logger.info(f"Downloading {source} into {path.parent} (set {CACHE_ENV_VAR} to move the cache)")
    failures = []
    for url in (remote_file.url, *remote_file.mirrors):
        if not (cause := _download_from(url, remote_file, path)):
            return
        failures.append(f"{url} ({cause})")
    raise UserError(
        f"Cannot download {source} from {' or '.join(failures)}. The same command continues the "
        "download. Or use local files (data.train=FILE data.dev=FILE vectors.NAME=FILE), copy the "
        f"file to {path.parent}, or run with --demo, which requires no network."
    )


def resolve_or_download(source: str) -> Path:
    """Return the local file of a path or a built-in name. A download is cached."""
    if parse_source(source).kind is not SourceKind.DOWNLOAD:
        return Path(source).expanduser()
    from filelock import FileLock

    remote_file = REMOTE_FILES[source]
    path = get_cache_directory() / "downloads" / remote_file.url.rpartition("/")[2]
    if remote_file.matches(path):
        return path
    try:
        with FileLock(path.with_name(f".{path.name}.lock")):
            if not remote_file.matches(path):  # Another process may have held the lock.
                _download(source, remote_file, path)
    except OSError as error:
        raise StorageError(f"Cannot write in {path.parent}: {error.strerror}.") from error
    return path
