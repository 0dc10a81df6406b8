"""Pretrained weights, from a server on loopback."""

import hashlib
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from harness.core.entries import read_declarations
from harness.core.errors import InputError
from harness.data import weights
from harness.data.weights import cached_weights, fetch_weights, keep_weights, kept_weights

CONTENT = bytes(range(256)) * 5000
SHA256 = hashlib.sha256(CONTENT).hexdigest()
ON_THE_HUB = "lab/net/resolve/main/large/net.pt"


@pytest.fixture
def server(tmp_path, monkeypatch, empty_cache):
    """Serves tmp_path, and notes each request's path and token."""

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            made.asked.append((self.path, self.headers["Authorization"]))

        def copyfile(self, source, target):
            target.write(source.read(1000 if len(made.asked) <= made.cuts else -1))

    (tmp_path / ON_THE_HUB).parent.mkdir(parents=True)
    (tmp_path / ON_THE_HUB).write_bytes(CONTENT)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as made:
        made.asked, made.cuts, made.address = [], 0, f"http://127.0.0.1:{made.server_port}"
        threading.Thread(target=made.serve_forever, args=[0.01]).start()
        for name, value in {"HARNESS_OFFLINE": "0", "HF_ENDPOINT": made.address, "HF_TOKEN": "mine"}.items():
            monkeypatch.setenv(name, value)
        yield made
        made.shutdown()


@pytest.fixture
def declaring(entry):
    def declare(origin="huggingface: lab/net, file: large/net.pt", sha256=SHA256):
        folder = entry("mine", "", "lung", f"weights: {{net: {{{origin}, sha256: '{sha256}', trained_on: noise}}}}")
        return folder, read_declarations(folder)

    return declare


@pytest.mark.parametrize("by_url", [False, True])
def test_a_file_is_fetched_once_and_again_if_it_is_damaged(server, declaring, by_url):
    _, declared = declaring(f"url: '{server.address}/{ON_THE_HUB}'") if by_url else declaring()
    for _ in range(2):
        fetch_weights("mine", declared)
    assert server.asked == [(f"/{ON_THE_HUB}", None if by_url else "Bearer mine")]
    path = cached_weights(declared)["net"]
    assert (path.name, path.read_bytes()) == ("net.pt", CONTENT)
    path.write_bytes(CONTENT[:-1])
    fetch_weights("mine", declared)
    assert path.read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("change", "limit", "words"),
    [
        ({"sha256": "0" * 64}, weights.MOST_BYTES, f"the server's file has the SHA-256 {SHA256}"),
        ({"origin": "huggingface: lab/net, file: other.pt"}, weights.MOST_BYTES, "HTTP 404"),
        ({}, len(CONTENT) - 1, "exceeds the limit of 1.28 MB"),
    ],
)
def test_a_wrong_download_is_explained_and_not_kept(server, declaring, empty_cache, monkeypatch, change, limit, words):
    monkeypatch.setattr(weights, "MOST_BYTES", limit)
    with pytest.raises(InputError, match=words):
        fetch_weights("mine", declaring(**change)[1])
    assert not any(path.is_file() for path in empty_cache.rglob("*"))


def test_a_cut_download_is_tried_again(server, declaring, monkeypatch):
    monkeypatch.setattr("tenacity.nap.sleep_using_event", lambda _: lambda seconds: None)
    server.cuts, (_, declared) = 7, declaring()
    with pytest.raises(InputError, match="the connection failed"):
        fetch_weights("mine", declared)
    fetch_weights("mine", declared)
    assert (len(server.asked), cached_weights(declared)["net"].read_bytes()) == (8, CONTENT)


def test_offline_the_file_is_placed_by_hand(server, declaring, command, write, monkeypatch):
    monkeypatch.setenv("HARNESS_OFFLINE", "1")
    _, declared = declaring()
    path = cached_weights(declared)["net"]
    write("m.yaml", "{synthetic: true, tracks: lung, entries: mine}")
    monkeypatch.setattr("harness.experiments.data.prepare_synthetic", lambda task: (None, None))
    for arguments in (["run", "m.yaml"], ["entry", "check", "mine"]):
        error = command(*arguments, code=2)["error"]
        assert f"there is no {path}" in error and f"{server.address}/{ON_THE_HUB}" in error
    path.parent.mkdir(parents=True)
    path.write_bytes(b"other")
    with pytest.raises(InputError, match="not the declared one"):
        fetch_weights("mine", declared)
    path.write_bytes(CONTENT)
    fetch_weights("mine", declared)
    assert server.asked == []


@pytest.mark.parametrize("arguments", [["entries/mine"], ["--matrix", "m.yaml"]])
def test_weights_are_fetched_without_running_the_entry(server, declaring, command, write, tmp_path, arguments):
    _, declared = declaring()
    write("entries/mine/model.py", f"open('{tmp_path}/ran', 'w')")
    write("m.yaml", "{tracks: lung, entries: [area, mine], seeds: [0, 1]}")
    path = cached_weights(declared)["net"]
    assert command("entry", "fetch", *arguments)["weights"] == [str(path)]
    assert (path.read_bytes(), len(server.asked), (tmp_path / "ran").exists()) == (CONTENT, 1, False)
    assert "either an entry or --matrix" in command("entry", "fetch", code=2)["error"]


def test_a_kept_model_needs_neither_the_cache_nor_a_server(server, declaring, empty_cache, tmp_path):
    folder, declared = declaring()
    fetch_weights("mine", declared)
    keep_weights(declared, tmp_path / "kept")
    shutil.rmtree(empty_cache)
    kept = kept_weights(folder, tmp_path / "kept")["net"]
    assert kept.read_bytes() == CONTENT
    kept.write_bytes(b"other")
    with pytest.raises(InputError, match="Copy the model's folder again"):
        kept_weights(folder, tmp_path / "kept")
