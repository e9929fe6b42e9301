"""An in-memory mock, on loopback, of the Hugging Face Hub endpoints that publishing and downloading use."""

import base64
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

TOKEN = "hf_test_token_1234"
OWNERS = ("ada", "bo", "cy")  # the namespaces to which TOKEN has write access


def compute_blob_id(contents):
    return hashlib.sha1(b"blob %d\0" % len(contents) + contents).hexdigest()


class Hub(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories = {}  # name: {commit: {path: contents}}, oldest commit first
        self.requests = []
        self.create_requests = []  # the body of each request that made a new repository
        self.private = set()  # names of repositories
        self.download_status = None  # if set, the error status of every GET and HEAD
        self.upload_error = None  # if set, the status and the message of every POST
        self.interrupt_response = None  # called with the path after half of the body; a true result truncates it
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def get_head(self, repository):
        return list(self.repositories[repository])[-1]

    def get_files(self, repository):
        return self.repositories[repository][self.get_head(repository)]

    def commit(self, repository, changes):
        history = self.repositories.setdefault(repository, {})
        files = (self.get_files(repository) if history else {}) | changes
        files = {path: contents for path, contents in files.items() if contents is not None}
        history[compute_blob_id(f"{repository} {len(history)}".encode())] = files
        return self.get_head(repository)

    def handle_error(self, request, client_address):
        """Ignore broken connections, because tests kill clients during a response."""


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        self.server.requests.append(self.path)

    def send_reply(self, status, body=b"", **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[: len(body) // 2])
            if not (self.server.interrupt_response and self.server.interrupt_response(self.path)):
                self.wfile.write(body[len(body) // 2 :])

    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        match = re.fullmatch(r"(?:/api/models)?/([^/]+/[^/]+)(?:/(resolve|revision|tree)/([^/]+)/?(.*))?", path)
        if hub.download_status:
            return self.send_reply(hub.download_status)
        if not match or match[1] not in hub.repositories:
            return self.send_reply(404, X_Error_Code="RepoNotFound")
        repository, kind, revision, name = match.groups()
        commit = hub.get_head(repository) if revision in (None, "main") else revision
        if (files := hub.repositories[repository].get(commit)) is None:
            return self.send_reply(404, X_Error_Code="RevisionNotFound")
        if kind == "tree":
            tree = [
                {"type": "file", "path": filename, "size": len(contents), "oid": compute_blob_id(contents)}
                for filename, contents in files.items()
            ]
            return self.send_reply(200, tree)
        if kind != "resolve":
            info = {"id": repository, "sha": commit, "private": repository in hub.private}
            return self.send_reply(200, info | {"siblings": [{"rfilename": filename} for filename in files]})
        if name not in files:
            return self.send_reply(404, X_Error_Code="EntryNotFound", X_Repo_Commit=commit)
        return self.send_reply(200, files[name], ETag=f'"{compute_blob_id(files[name])}"', X_Repo_Commit=commit)

    do_HEAD = do_GET

    def do_POST(self):
        hub, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self.send_reply(401, {"error": "Invalid credentials in Authorization header"})
        if hub.upload_error:
            return self.send_reply(hub.upload_error[0], {"error": hub.upload_error[1]})
        if self.path == "/api/validate-yaml":
            return self.send_reply(200, {})
        if self.path == "/api/repos/create":
            request = json.loads(body)
            if request["organization"] not in OWNERS:
                return self.send_reply(
                    403, {"error": "You don't have the rights to create a model under this namespace"}
                )
            repository = f"{request['organization']}/{request['name']}"
            existed = repository in hub.repositories
            if not existed:
                hub.create_requests.append(request)
                if request.get("private") or request.get("visibility") == "private":
                    hub.private.add(repository)
                hub.commit(repository, {".gitattributes": b""})
            return self.send_reply(409 if existed else 200, {"url": f"{hub.url}/{repository}"})
        repository, kind = re.fullmatch(r"/api/models/(.+)/(preupload|commit)/main", self.path).groups()
        if kind == "preupload":
            blob_ids = {path: compute_blob_id(contents) for path, contents in hub.get_files(repository).items()}
            paths = [file["path"] for file in json.loads(body)["files"]]
            upload_modes = [
                {"path": path, "uploadMode": "regular", "shouldIgnore": False, "oid": blob_ids.get(path)}
                for path in paths
            ]
            return self.send_reply(200, {"files": upload_modes})
        lines = [json.loads(line) for line in body.splitlines()]
        changes = {line["value"]["path"]: None for line in lines if line["key"] == "deletedFile"}
        files = [line["value"] for line in lines if line["key"] == "file"]
        commit = hub.commit(repository, changes | {file["path"]: base64.b64decode(file["content"]) for file in files})
        return self.send_reply(200, {"commitOid": commit, "commitUrl": f"{hub.url}/{repository}/commit/{commit}"})
