"""As much of the Hub's protocol as its client needs for a data set or a model, on loopback, from `owner/name`."""

import contextlib
import hashlib
import http.server
import json
import re
import threading
import urllib.parse

_COMMIT = "0" * 40


@contextlib.contextmanager
def serving(root, statuses=()):
    """Gives its address. A file whose name is in `statuses` gets only that status, or for None a closed connection."""

    def described(path, repo):
        about = {"path": path.relative_to(repo).as_posix(), "oid": _COMMIT, "size": 0, "type": "directory"}
        data = None if path.is_dir() else path.read_bytes()
        return (
            about
            if data is None
            else about | {"type": "file", "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
        )

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            address = urllib.parse.urlparse(self.path)
            asked = re.fullmatch(
                r"(?:/api)?(?:/datasets)?/([^/]+/[^/]+)/?([^/]*)/?[^/]*/?(.*)", urllib.parse.unquote(address.path)
            )
            body = urllib.parse.parse_qs(self.rfile.read(int(self.headers["Content-Length"] or 0)).decode())
            if not asked or not (repo := root / asked[1]).is_dir():
                return self.answer(404, b"", {"X-Error-Code": "RepoNotFound"})
            if asked[3] in statuses:
                return statuses[asked[3]] and self.answer(statuses[asked[3]], b"")
            if not (path := repo / asked[3]).exists():
                return self.answer(404, b"", {"X-Error-Code": "EntryNotFound"})
            if asked[2] == "resolve":
                data, part = path.read_bytes(), re.findall(r"\d+", self.headers["Range"] or "")
                if part:
                    return self.answer(206, data[int(part[0]) : int(part[1]) + 1])
                return self.answer(200, data, {"ETag": hashlib.sha1(data).hexdigest()})
            if asked[2] == "tree":
                found = path.rglob("*") if "recursive=true" in address.query.lower() else path.iterdir()
            else:
                found = (repo / name for name in body.get("paths", ()) if (repo / name).exists())
            listing = [described(one, repo) for one in found]
            result = listing if asked[2] in ("tree", "paths-info") else {"id": asked[1], "sha": _COMMIT}
            return self.answer(200, json.dumps(result).encode())

        do_POST = do_HEAD = do_GET

        def answer(self, status, data, headers=()):
            self.send_response(status)
            for name, value in {"Content-Length": len(data), "X-Repo-Commit": _COMMIT, **dict(headers)}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(data * (self.command != "HEAD"))

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
