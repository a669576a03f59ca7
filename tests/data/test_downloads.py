import contextlib
import functools
import hashlib
import http.server
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.commands import write_squad_file
from bidaf.data import downloads, http_transfer
from bidaf.data.readers import read_questions
from bidaf.errors import UserError
from cluster.local import find_free_port
from tests.helpers import make_question

CONTENT = random.Random(0).randbytes(2**21)


def compute_checksum(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


@pytest.fixture(autouse=True)
def isolated_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BIDAF_CACHE", str(tmp_path / "moved cache"))
    monkeypatch.setattr(http_transfer, "RETRY_DELAY_SECONDS", 0)


@contextlib.contextmanager
def serve(handler):
    """Yield the URL of a local server."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def requested_paths(tmp_path, monkeypatch):
    """Serve a fake official dev file on a local server. Yield the requested paths."""
    titles = ("Normans", "Oxygen")
    file = write_squad_file(
        tmp_path / "dev.json",
        [make_question(title, title, id=title, title=title) for title in titles],
    )
    paths = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            paths.append(self.path)

    with serve(functools.partial(Handler, directory=tmp_path)) as url:
        remote_file = downloads.RemoteFile(f"{url}/dev.json", compute_checksum(file.read_bytes()))
        for name in ("squad-v2/dev", "squad-v2/test"):
            monkeypatch.setitem(downloads.REMOTE_FILES, name, remote_file)
        yield paths


def test_read_questions_builtin_name_is_downloaded_once_and_split_by_article(
    requested_paths, tmp_path
):
    assert [q.id for q in read_questions("squad-v2/dev", labelled=True)] == ["Normans"]
    assert [q.id for q in read_questions("squad-v2/test", labelled=True)] == ["Oxygen"]
    assert requested_paths == ["/dev.json"]
    assert (tmp_path / "moved cache/downloads/dev.json").exists()


def test_download_wrong_checksum_is_discarded(requested_paths, tmp_path):
    (tmp_path / "dev.json").write_text("a login page")
    with pytest.raises(UserError, match="checksum"):
        downloads.resolve_or_download("squad-v2/dev")
    assert not list((tmp_path / "moved cache/downloads").glob("dev*"))


def test_download_connection_error_names_alternatives(monkeypatch):
    unreachable_file = downloads.RemoteFile(f"http://127.0.0.1:{find_free_port()}/x", "md5:0")
    monkeypatch.setitem(downloads.REMOTE_FILES, "squad-v2/train", unreachable_file)
    with pytest.raises(UserError, match=r"data\.train=FILE.*--demo"):
        downloads.resolve_or_download("squad-v2/train")


class FaultyServer:
    """Serves CONTENT at /file. A response is cut at the next offset of `cuts` that it reaches."""

    def __init__(self):
        self.cuts, self.statuses, self.range_starts, self.has_ranges = [], [], [], True

    def respond(self, request):
        if request.path != "/file" or self.statuses:
            return request.send_error(self.statuses.pop() if self.statuses else 404)
        header = request.headers["Range"] if self.has_ranges else None
        start = int(header.removeprefix("bytes=").rstrip("-")) if header else 0
        request.send_response(206 if header else 200)
        request.send_header("Content-Length", len(CONTENT) - start)
        if header:
            self.range_starts.append(start)
            request.send_header("Content-Range", f"bytes {start}-{len(CONTENT) - 1}/{len(CONTENT)}")
        request.end_headers()
        end = next((cut for cut in self.cuts if cut > self.get_stored_size()), len(CONTENT))
        with contextlib.suppress(ConnectionError):
            request.wfile.write(CONTENT[start:end])
        return None

    def get_stored_size(self):
        # The client drops less than one chunk at a cut.
        return self.partial_path.stat().st_size + 2**17 if self.partial_path.exists() else 0


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Yield a FaultyServer that is the mirror of squad-v2/train. The first URL is not found."""
    state = FaultyServer()
    state.partial_path = tmp_path / "moved cache/downloads/missing.part"

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            state.respond(self)

        def log_message(self, *_):
            pass

    with serve(Handler) as url:
        file = downloads.RemoteFile(f"{url}/missing", compute_checksum(CONTENT), (f"{url}/file",))
        monkeypatch.setitem(downloads.REMOTE_FILES, "squad-v2/train", file)
        yield state


def download_content():
    return downloads.resolve_or_download("squad-v2/train").read_bytes()


@pytest.mark.parametrize("seed", range(5))
def test_download_cut_at_random_offsets_resumes_after_each(server, seed):
    rng = random.Random(seed)
    server.cuts = [index * 2**18 + rng.randrange(2**16) for index in range(1, 8)]
    assert download_content() == CONTENT
    assert len(server.range_starts) == 7 and not server.partial_path.exists()
    assert all(0 <= a - b <= 2**17 for a, b in zip(server.cuts, server.range_starts, strict=True))


def test_download_that_stalls_retains_its_part_for_the_next_command(server, monkeypatch):
    server.cuts = [len(CONTENT) * 95 // 100]
    with monkeypatch.context() as patch, pytest.raises(UserError, match=r"HTTP 404.*continues"):
        patch.setattr(server, "get_stored_size", lambda: 0)
        download_content()
    server.range_starts.clear()
    assert download_content() == CONTENT
    assert server.range_starts[0] > 0.9 * len(CONTENT)


def test_download_from_server_without_ranges_restarts(server):
    server.partial_path.parent.mkdir(parents=True)
    server.partial_path.write_bytes(CONTENT[:1000])
    server.has_ranges = False
    assert download_content() == CONTENT


@pytest.mark.parametrize("size", [1000, len(CONTENT), len(CONTENT) + 1])
def test_download_with_corrupt_part_restarts(server, size):
    server.partial_path.parent.mkdir(parents=True)
    server.partial_path.write_bytes(b"x" * size)
    assert download_content() == CONTENT


def test_download_after_server_errors_is_retried(server):
    server.statuses = [503, 429, 500, 404]  # From the last.
    assert download_content() == CONTENT


def test_download_by_concurrent_callers_is_intact(server):
    with ThreadPoolExecutor() as pool:
        assert all(pool.map(lambda _: download_content() == CONTENT, range(3)))
