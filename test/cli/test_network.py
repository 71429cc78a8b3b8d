"""The only network use is ROS, a named Dask cluster and the first download of a backbone."""

import hashlib
import shutil
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support.helpers import STORED
from support.network_guard import NetworkGuard

from surgical_task_ros.cli.commands import COMMANDS

BACKBONE = STORED / "backbone" / "backbone"
RUN_COMMANDS = """
import shlex, sys
from surgical_task_ros.cli.main import main
for line in sys.argv[1:]:
    assert main(shlex.split(line)) == 0, line
"""
SERVE_REVIEW = """
from urllib.request import HTTPCookieProcessor, build_opener
from surgical_task_ros import api
with api.review("data", "reviewed", model="model", jobs=1) as server:
    build_opener(HTTPCookieProcessor()).open(server.address).read()
"""
USE_DASK = """
from distributed import LocalCluster
from surgical_task_ros import api
options = {"dashboard_address": None, "worker_dashboard_address": None, "protocol": "tcp"}
scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
with LocalCluster(n_workers=1, host="127.0.0.1", scheduler_kwargs=scheduler, **options) as cluster:
    api.recognize("model", "data", scheduler=cluster.scheduler_address)
"""
LOAD_BACKBONE = """
import sys
from pathlib import Path
from surgical_task_ros.features.backbone.loading import load_backbone, save_backbone
from surgical_task_ros.core.errors import InputError
for name in sys.argv[1:]:
    try:
        load_backbone(name, "cpu", quantized=True)
        save_backbone(name, Path("saved", name))
    except InputError as error:
        print(error, file=sys.stderr)
"""


def test_guard_logs_and_refuses_a_connection_from_a_child_process(tmp_path):
    guard = NetworkGuard(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        child = f"import socket; assert socket.socket().connect_ex(('127.0.0.1', {port}))"
        parent = "import subprocess, sys; subprocess.check_call([sys.executable, *sys.argv[1:]])"
        guard.run_python("-c", parent, "-c", child)
    assert guard.read_attempts() == [f"connect 127.0.0.1 {port}"]


def test_no_command_attempts_a_connection_or_stores_a_device_id(tmp_path):
    guard = NetworkGuard(tmp_path)
    (data := guard.home / "data").mkdir()
    for name in "ab":
        shutil.copy(STORED / "operation.mp4", data / f"{name}.mp4")
        shutil.copy(STORED / "labels" / "learned.csv", data / f"{name}.csv")
    shutil.copytree(BACKBONE, guard.home / "backbone")
    commands = [
        "train data --out model --backbone backbone --rate 2 --jobs 2",
        "inspect data model",
        "recognize model data --out predicted --jobs 2",
        "teach model data/a.mp4 --forget a --out taught",
        "segment data --backbone backbone --out segments --jobs 2",
        "search data --query a --start 0 --end 2 --backbone backbone --out matches --jobs 2",
        "evaluate data --model model",
        "convert data/a.mp4 --out bag",
        "export data --format lerobot --out lerobot --jobs 2",
        "report data --model model --out report --jobs 2",
    ]
    # `review` runs below. `demo` calls `segment` and `train`, and then only ROS.
    assert {line.split()[0] for line in commands} == set(COMMANDS) - {"review", "demo"}
    guard.run_python("-c", RUN_COMMANDS, *commands)
    guard.run_python("-c", SERVE_REVIEW + USE_DASK, NETWORK_GUARD_LOOPBACK="1")
    assert guard.read_attempts() == []
    assert [path.name for path in guard.home.glob(".cache/*")] == ["surgical_task_ros"]


@pytest.fixture
def hub(tmp_path):
    """A local model hub that serves `hub.directory/OWNER/NAME`, and lists its `hub.requests`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append((self.command, self.path, self.headers["User-Agent"]))
            repository, _, revision_and_name = self.path.strip("/").partition("/resolve/")
            file = server.directory / repository / revision_and_name.partition("/")[2]
            content = file.read_bytes() if file.is_file() else b""
            self.send_response(200 if content else 404)
            if content:
                self.send_header("X-Repo-Commit", "1" * 40)
                self.send_header("ETag", hashlib.sha256(content).hexdigest())
            else:
                self.send_header("X-Error-Code", "EntryNotFound")
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(content)

        do_HEAD = do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.directory, server.requests = tmp_path / "hub", []
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def test_backbone_is_downloaded_once_with_a_notice_and_no_other_request(hub, tmp_path):
    import transformers

    shutil.copytree(BACKBONE, hub.directory / "lab/whole")
    (hub.directory / "lab/whole/preprocessor_config.json").write_text('{"image_std": [1, 2, 3]}')
    model = transformers.AutoModel.from_pretrained(BACKBONE)
    model.save_pretrained(hub.directory / "lab/sharded", max_shard_size="20KB")
    assert len(list(hub.directory.glob("lab/sharded/*.safetensors"))) > 1
    pickled = shutil.copytree(BACKBONE, hub.directory / "lab/pickled")
    (pickled / "model.safetensors").rename(pickled / "pytorch_model.bin")
    names = ["lab/whole", "lab/sharded", "lab/pickled"]
    guard = NetworkGuard(tmp_path, allow_loopback=True)

    def load_backbones():
        endpoint = f"http://127.0.0.1:{hub.server_port}"
        return guard.run_python("-c", LOAD_BACKBONE, *names, HF_ENDPOINT=endpoint)

    first_output = load_backbones()
    for method, path, user_agent in hub.requests:
        assert method in ("HEAD", "GET") and "/resolve/" in path and not path.endswith(".bin")
        assert "torch" not in user_agent
    assert [first_output.count(f"downloading the backbone {name} ") for name in names] == [1] * 3
    assert (guard.home / "saved/lab/sharded/network.onnx").exists()
    assert "[1, 2, 3]" in (guard.home / "saved/lab/whole/preprocessor_config.json").read_text()
    hub.requests.clear()
    (error,) = load_backbones().splitlines()
    assert error.startswith("lab/pickled: has no safetensors weights")
    assert hub.requests == guard.read_attempts() == []
