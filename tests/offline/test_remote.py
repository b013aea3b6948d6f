"""Servers that lack ranges or lengths, or that fail. They speak enough HTTP and S3, on loopback."""

import errno
import http.server
import io
import tempfile
import threading

import h5py
import numpy as np
import pytest
from offline import robots
from offline.samples import assert_same, make_episodes, table
from replaycore.offline import _files, load, read, write
from s3_server import s3_server

pytest.importorskip("aiohttp")

EPISODES = make_episodes([400] * 12)
NAMES = ["data.json", "data.json.gz", "data.parquet", "data.npz", "data.h5"]
BLOCK = 8192


@pytest.fixture(scope="module")
def contents(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    for name in NAMES[:3]:
        write(EPISODES, folder / name)
    np.savez(folder / "data.npz", **table(EPISODES))
    with h5py.File(folder / "data.h5", "w") as file:
        file.update(table(EPISODES))
    return {f"/bucket/{name}": (folder / name).read_bytes() for name in NAMES}


class Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        server, path = self.server, self.path.partition("?")[0]
        if "list-type" in self.path or path not in server.files:
            return self.refuse(server.absent)
        data, status = server.files[path], 200
        server.requests += 1
        fault = server.fault if server.requests > server.good_requests else None
        fault = fault if server.faulty in (None, path) else None
        if isinstance(fault, int):
            return self.refuse(fault)
        if fault == "hang up":
            return None
        data = data[:100] if fault == "shrunk" else data
        if server.has_ranges and self.headers["Range"]:
            start, stop = self.headers["Range"].removeprefix("bytes=").split("-")
            data, status = data[int(start) : int(stop) + 1], 206
        self.send_response(status)
        self.send_header("Content-Type", "text/html" if data.startswith(b"<a") else "application/x-data")
        self.send_header("ETag", '"tag"')
        if server.has_length:
            self.send_header("Content-Length", len(data))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(data[: len(data) // 2] if fault == "cut" else data)

    do_HEAD = do_GET

    def refuse(self, status):
        code = {403: "AccessDenied", 404: "NoSuchKey", 412: "PreconditionFailed"}.get(status, "Unavailable")
        body = f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()
        self.send_response(status)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)


class Server(http.server.ThreadingHTTPServer):
    has_ranges = has_length = True
    absent = 404  # the answer to a listing, and for a missing file
    fault = faulty = None  # what goes wrong after `good_requests`, and with which file if not all
    requests = good_requests = 0

    def handle_error(self, *_):
        """Clients hang up on purpose."""

    def url(self, name):
        return f"http://127.0.0.1:{self.server_port}/bucket/{name}"


@pytest.fixture
def server(contents):
    with Server(("127.0.0.1", 0), Handler) as server:
        server.files = dict(contents)
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def without_aws():
    with s3_server():
        yield


@pytest.fixture
def s3_options(without_aws, server):
    server.absent = 403
    endpoint = f"http://127.0.0.1:{server.server_port}"
    return {"anon": True, "endpoint_url": endpoint, "default_block_size": BLOCK}


def read_all(url, **options):
    return list(read(url, on_bad_record="skip", storage_options=options or {"block_size": BLOCK}))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(("has_ranges", "has_length"), [(True, True), (False, True), (False, False)])
def test_a_server_needs_neither_ranges_nor_lengths(server, name, has_ranges, has_length):
    server.has_ranges, server.has_length = has_ranges, has_length
    assert_same(read_all(server.url(name)), EPISODES)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("has_ranges", [True, False])
@pytest.mark.parametrize("fault", [503, 404, "cut", "hang up"])
def test_an_early_or_late_failure_is_never_a_bad_record(server, name, has_ranges, fault):
    server.has_ranges = has_ranges
    options = {"block_size": 4 * BLOCK}
    read_all(server.url(name), **options)
    server.fault, count = fault, server.requests
    for server.good_requests in {*range(min(count, 5)), count // 2, count - 1}:
        server.requests = 0
        with pytest.raises(OSError, match=name):
            read_all(server.url(name), **options)


@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_file_that_shrinks_is_not_taken_for_a_shorter_one(server, has_ranges):
    server.has_ranges = has_ranges
    read_all(server.url("data.json"))
    server.fault, server.good_requests, server.requests = "shrunk", server.requests - 1, 0
    with pytest.raises(OSError, match="data.json: cannot be read: it (ended after|had)"):
        read_all(server.url("data.json"))


@pytest.mark.parametrize("name", ["data.json", "data.json?signature=1"])
@pytest.mark.parametrize(("status", "kind"), [(503, OSError), (403, PermissionError)])
def test_a_refusal_is_not_called_a_missing_file(server, name, status, kind):
    server.fault = status
    with pytest.raises(OSError, match=f"cannot be read: {status}") as caught:
        read(server.url(name))
    assert caught.type is kind


def test_a_missing_file_is_called_that(server):
    with pytest.raises(FileNotFoundError, match="absent.json: no such file"):
        read(server.url("absent.json"))


@pytest.mark.parametrize("name", NAMES[2:])
def test_damaged_data_is_still_a_bad_record(server, name):
    server.files[f"/bucket/{name}"] = server.files[f"/bucket/{name}"][:15]
    with pytest.warns(UserWarning, match=f"skipped 1 bad record, the first at .*{name}"):
        assert_same(read_all([server.url(name), server.url("data.json")]), EPISODES)


def test_an_index_page_that_fails_does_not_hide_its_files(server):
    data = server.files["/bucket/data.json"]
    server.files = {"/bucket/runs/a.json": data, "/bucket/runs/more/b.json": data}
    for slash in ("", "/"):
        server.files[f"/bucket/runs{slash}"] = b'<a href="a.json"></a> <a href="more/"></a>'
        server.files[f"/bucket/runs/more{slash}"] = b'<a href="b.json"></a>'
    assert_same(read_all(server.url("runs/")), EPISODES * 2)
    assert_same(read_all(server.url("runs/*.json")), EPISODES)
    server.fault, server.faulty = "hang up", "/bucket/runs/more"
    with pytest.raises(OSError, match="runs/: cannot be read"):
        read(server.url("runs/"))


@pytest.mark.parametrize(
    "pattern", ["runs/*/*.json", "runs/**/*.json", "runs/[ab]/x.json", "runs/*", "runs/**"]
)
@pytest.mark.parametrize("fault", ["hang up", 503, 404])
def test_a_glob_does_not_pass_over_a_folder_that_fails(server, pattern, fault):
    data = server.files["/bucket/data.json"]
    server.files = {"/bucket/runs/a/x.json": data, "/bucket/runs/b/x.json": data}
    for slash in ("", "/"):
        server.files[f"/bucket/runs{slash}"] = b'<a href="a/"></a> <a href="b/"></a>'
        server.files |= {f"/bucket/runs/{name}{slash}": b'<a href="x.json"></a>' for name in "ab"}
    assert read(server.url(pattern)).files == [server.url(f"runs/{name}/x.json") for name in "ab"]
    server.fault, server.faulty = fault, "/bucket/runs/b"
    with pytest.raises(OSError, match="cannot be read"):
        read_all(server.url(pattern))
    assert read(server.url("runs/a*/*.json")).files == [server.url("runs/a/x.json")]


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_lerobot_data_needs_no_listing_and_a_failing_video_is_no_bad_record(server, tmp_path, version):
    pytest.importorskip("av")
    root = robots.save_lerobot(tmp_path, version)
    paths = (path for path in root.rglob("*") if path.is_file())
    server.files = {f"/bucket/{path.relative_to(root)}": path.read_bytes() for path in paths}
    assert_same(read_all(server.url("meta/info.json")), list(read(root)))
    server.faulty = max(path for path in server.files if path.endswith(".mp4"))
    server.fault = "cut"
    with pytest.raises(OSError, match="mp4: cannot be read"):
        read_all(server.url("meta/info.json"))


def test_minaris_metadata_is_not_passed_over_in_silence(server):
    e = EPISODES[0]
    columns = {"observations": e.obs, "actions": e.action, "rewards": e.reward, "terminations": e.terminated}
    with h5py.File(data := io.BytesIO(), "w") as file:
        file.create_group("episode_0").update(columns)
    server.files = {"/bucket/main.hdf5": data.getvalue(), "/bucket/metadata.json": b"{}"}
    server.fault, server.faulty = 503, "/bucket/metadata.json"
    with pytest.raises(OSError, match="metadata.json: cannot be read: 503"):
        read_all(server.url("main.hdf5"))
    server.fault = 403
    with pytest.warns(UserWarning, match="metadata.json: cannot be read: 403"):
        assert_same(read_all(server.url("main.hdf5")), [e])


@pytest.mark.parametrize("name", [*NAMES, "2024/data.parquet"])
def test_an_s3_object_needs_no_listing(server, s3_options, name):
    server.files["/bucket/2024/data.parquet"] = server.files["/bucket/data.parquet"]
    assert len(load(f"s3://bucket/{name}", storage_options=s3_options)) == 4800


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("status", [404, 412], ids=["removed", "replaced"])
def test_an_s3_object_that_goes_while_it_is_read(server, s3_options, name, status):
    read_all(f"s3://bucket/{name}", **s3_options)
    server.fault, server.good_requests, server.requests = status, server.requests - 1, 0
    with pytest.raises(OSError, match=f"s3://bucket/{name}: cannot be read"):
        read_all(f"s3://bucket/{name}", **s3_options)


def test_h5pys_lock_is_never_held_while_the_server_is_awaited(server, monkeypatch):
    """fsspec's thread needs it whenever it collects an h5py object."""
    answer, was_free = Handler.do_GET, []

    def noting(handler):
        was_free.append(h5py._objects.phil.acquire(False))
        if was_free[-1]:
            h5py._objects.phil.release()
        answer(handler)

    monkeypatch.setattr(Handler, "do_GET", noting)
    read_all(server.url("data.h5"))
    assert set(was_free) == {True}


@pytest.mark.parametrize(("has_ranges", "has_length"), [(True, True), (False, True), (False, False)])
def test_an_hdf5_file_is_copied_once(server, monkeypatch, has_ranges, has_length):
    written = []

    class Counting(io.BytesIO):
        def write(self, data):
            written.append(len(data))
            return super().write(data)

    monkeypatch.setattr(tempfile, "TemporaryFile", Counting)
    server.has_ranges, server.has_length = has_ranges, has_length
    assert_same(read_all(server.url("data.h5")), EPISODES)
    assert sum(written) == len(server.files["/bucket/data.h5"])


def test_a_disk_error_that_zipfile_hides_is_no_bad_record(tmp_path, contents, monkeypatch):
    class Failing(io.BytesIO):
        def read(self, size=-1):
            if self.tell():
                raise OSError(errno.EIO, "Input/output error")
            return super().read(size)

    (tmp_path / "data.npz").touch()
    monkeypatch.setattr(_files.File, "open", lambda _: Failing(contents["/bucket/data.npz"]))
    with pytest.raises(OSError, match="Input/output error"):
        list(read(tmp_path, on_bad_record="skip"))
