"""moto's S3 on loopback, behind a front that adds delay and failures and counts requests. The tests use it too."""

import asyncio
import contextlib
import dataclasses
import json
import os
import random
import re
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from typing import Any

BUCKET = "s3://bucket"
# With these, no library looks for credentials or a metadata server, and none goes beyond this machine.
OFFLINE = {
    "AWS_ACCESS_KEY_ID": "dummy",
    "AWS_SECRET_ACCESS_KEY": "dummy",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_ENDPOINT_URL_S3": "http://127.0.0.1:0",
    "STORAGE_EMULATOR_HOST": "http://127.0.0.1:0",
    "FSSPEC_GS_TOKEN": "anon",
    "NO_GCE_CHECK": "true",
    "GCSFS_NO_TELEMETRY": "true",
    "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",  # its gRPC clients have addresses of their own
}
_ERRORS = {403: "AccessDenied", 500: "InternalError", 503: "SlowDown"}
_LARGE = 1 << 20  # bytes; moto copies a whole object for each range, so the front keeps larger ones and cuts them


@dataclasses.dataclass(frozen=True)
class Request:
    method: str
    path: str
    fetched: int  # bytes
    uploaded: int
    failed: bool


@dataclasses.dataclass(frozen=True)
class Server:
    url: str

    def set(self, delay: float = 0, failing: float = 0, denied: str = "") -> None:
        """Set each request's delay, the share that fails and the methods that are refused, and restart the count."""
        self._ask({"delay": delay, "failing": failing, "denied": denied})

    def requests(self) -> list[Request]:
        return [Request(*one) for one in self._ask({})["requests"]]

    def cpu_seconds(self) -> float:
        return self._ask({})["cpu"]

    def _ask(self, settings: dict[str, Any]) -> dict[str, Any]:
        with urllib.request.urlopen(f"{self.url}/_front", json.dumps(settings).encode()) as answer:
            return json.load(answer)


@contextlib.contextmanager
def serving() -> Iterator[Server]:
    """Start a server with an empty `BUCKET`, and point this process and its children at it."""
    with socket.create_server(("127.0.0.1", 0), backlog=512) as listener:
        server = Server(f"http://127.0.0.1:{listener.getsockname()[1]}")
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_S3"))]:
            del os.environ[name]
        os.environ.update(OFFLINE, AWS_ENDPOINT_URL_S3=server.url, no_proxy="127.0.0.1")
        command = [sys.executable, "-P", __file__, str(listener.fileno())]
        process = subprocess.Popen(command, pass_fds=[listener.fileno()])
    try:
        server.set()
        yield server
    finally:
        process.kill()
        process.wait()


def _serve(listener: socket.socket) -> None:
    from aiohttp import web
    from moto.server import create_backend_app

    moto = create_backend_app("s3").test_client()
    moto.put(BUCKET.removeprefix("s3:/"))
    settings: dict[str, Any] = {}
    requests: list[tuple] = []
    large: dict[str, bytes] = {}
    chance = random.Random(0)

    def answer(request: web.Request, body: bytes) -> tuple[int, dict[str, str], bytes]:
        path, span = request.raw_path, re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("Range", ""))
        signed = {"Authorization": request.headers["Authorization"]}
        if request.method not in ("GET", "HEAD"):
            large.pop(path.partition("?")[0], None)
        elif span and path not in large and (moto.head(path, headers=signed).content_length or 0) > _LARGE:
            large[path] = moto.get(path, headers=signed).data
        if span and int(span[2]) < len(whole := large.get(path, b"")):
            headers = {"Content-Range": f"bytes {span[1]}-{span[2]}/{len(whole)}"}
            return 206, headers, whole[int(span[1]) : int(span[2]) + 1]
        given = moto.open(path, method=request.method, headers=dict(request.headers), data=body)
        return given.status_code, dict(given.headers), given.data

    async def handle(request: web.Request) -> web.StreamResponse:
        body = await request.read()
        if request.path == "/_front":
            if changes := json.loads(body):
                settings.update(changes)
                requests.clear()
            return web.json_response({"requests": requests, "cpu": time.process_time()})
        await asyncio.sleep(settings["delay"])
        fault: Any = chance.random() < settings["failing"] and chance.choice([500, 503, "no answer", "half an answer"])
        if (fault := 403 if request.method in settings["denied"] else fault) in _ERRORS:
            error = f"<Error><Code>{_ERRORS[fault]}</Code><Message>{_ERRORS[fault]}</Message></Error>"
            status, headers, data = fault, dict[str, str](), error.encode()
        else:
            status, headers, data = answer(request, body)
        requests.append((request.method, request.path, len(data), len(body), bool(fault)))
        response = web.StreamResponse(status=status, headers={"Content-Length": str(len(data))} | headers)
        with contextlib.suppress(ConnectionError):  # of a client that was killed
            if fault != "no answer":
                await response.prepare(request)
                await response.write(data[: len(data) // 2] if fault == "half an answer" else data)
            if isinstance(fault, str) and request.transport:
                request.transport.close()
        return response

    application = web.Application(client_max_size=1 << 31)
    application.router.add_route("*", "/{path:.*}", handle)
    web.run_app(application, sock=listener, print=None, access_log=None)


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])))
