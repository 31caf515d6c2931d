"""A Hub on this machine, which notes what is fetched."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

import huggingface_hub

COMMIT = "c" * 40


class Handler(BaseHTTPRequestHandler):
    """Serves `maker/model`, from the server's `folder`."""

    def do_GET(self):
        hub, path = self.server.hub, unquote(urlsplit(self.path).path)
        hub.requests.append(path)
        files = {
            x.relative_to(hub.folder).as_posix(): x.read_bytes() for x in hub.folder.rglob("*") if x.is_file()
        }
        if "/maker/model/" not in f"{path}/":
            return self.reply(404, b"", {"X-Error-Code": "RepoNotFound"})
        if path.startswith("/api/"):
            tree = [{"type": "file", "path": x, "size": len(data), "oid": "0"} for x, data in files.items()]
            answer = tree if "/tree/" in path else {"id": "maker/model", "sha": COMMIT}
            return self.reply(200, json.dumps(answer).encode())
        if hub.is_gated:
            return self.reply(403, b"", {"X-Error-Code": "GatedRepo"})
        data = files[name := path.partition("/resolve/")[2].partition("/")[2]]
        if span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            return self.reply(206, data[int(span[1]) : int(span[2]) + 1])
        hub.fetched += [name] if self.command == "GET" else []
        self.reply(200, data, {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha1(name.encode()).hexdigest()})

    do_HEAD = do_GET

    def reply(self, status, body, headers=()):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def log_message(self, *_):
        pass


@contextmanager
def serving(tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.hub = SimpleNamespace(folder=tmp_path / "served", requests=[], fetched=[], is_gated=False)
    server.hub.folder.mkdir()
    endpoint, constants = f"http://127.0.0.1:{server.server_port}", huggingface_hub.constants
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)
    monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", endpoint)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.chdir(tmp_path)
    threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}).start()
    with huggingface_hub.utils.disable_progress_bars():
        yield server.hub
    server.shutdown()
    server.server_close()
    huggingface_hub.HfFileSystem.clear_instance_cache()
