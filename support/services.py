"""Stand-ins on loopback for paging and chat services. Each keeps to its service's documented limits."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

KEY = "0123456789abcdef0123456789abcdef"


class Service(ThreadingHTTPServer):
    """`alerts` are the open ones by key, `calls` those that woke someone, and `posts` what else is shown."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.alerts, self.calls, self.posts, self.statuses = {}, [], [], []

    def act(self, action, key, content=None):
        if action == "open":
            if key not in self.alerts:  # an alert that is open, acknowledged or not, calls nobody again
                self.calls.append(content)
            else:
                self.posts.append(content)
            self.alerts.setdefault(key, "open")
        elif action == "notes":
            self.posts.append(content)
        elif action == "acknowledge" and key in self.alerts:
            self.alerts[key] = "acknowledged"
        elif action in ("resolve", "close"):
            self.alerts.pop(key, None)


class PagerDuty(Service):
    def answer(self, request, body, size):
        payload, action = body.get("payload", {}), body.get("event_action")
        sound = body.get("routing_key") == KEY and len(body.get("dedup_key", "")) <= 255 and size <= 512_000
        if action == "trigger":
            sound &= 0 < len(payload.get("summary", "")) <= 1024 and bool(payload.get("source"))
            sound &= payload.get("severity") in ("critical", "error", "warning", "info")
        else:
            sound &= action in ("acknowledge", "resolve") and "dedup_key" in body
        if sound:
            self.act("open" if action == "trigger" else action, body.get("dedup_key", object()), payload)
        return 202 if sound else 400


class Opsgenie(Service):
    """It closes an alert in the background: here, only once it is asked about that request twice."""

    closing, asked = None, 0

    def answer(self, request, body, size):
        address = urlsplit(request.path)
        if request.headers["Authorization"] != f"GenieKey {KEY}":
            return 401
        words = address.path.split("/")[2:]
        if not words:
            limits = {"message": 130, "alias": 512, "description": 15_000, "note": 25_000}
            if not body.get("message") or any(
                len(body.get(name, "")) > most for name, most in limits.items()
            ):
                return 422
            self.act("open", body.get("alias", object()), body)
            self.finish_closing()
        elif words[0] == "requests":
            self.asked += 1
            if self.asked % 2:
                return 404
            self.finish_closing()
        elif parse_qs(address.query).get("identifierType") != ["alias"]:
            return 422
        elif words[1] == "close":
            self.closing = words[0]
        else:
            self.act(words[1], words[0], body)
        return 202

    def finish_closing(self):
        self.act("close", self.closing)
        self.closing = None


class Slack(Service):
    def answer(self, request, body, size):
        if not isinstance(body.get("text"), str) and not body.get("attachments"):
            return 400
        self.posts.append(
            body.get("text", "")[:40_000] + "".join(a["text"] for a in body.get("attachments", ()))
        )
        return 200


class Teams(Service):
    """A workflow answers 202 whether or not it can post what it is given."""

    def answer(self, request, body, size):
        for attachment in (
            body.get("attachments", ()) if body.get("type") == "message" and size <= 28_000 else ()
        ):
            card = attachment["content"]
            if (attachment["contentType"], card["type"]) == (
                "application/vnd.microsoft.card.adaptive",
                "AdaptiveCard",
            ):
                runs = [run for block in card["body"] for run in block.get("inlines", [block])]
                self.posts.append("\n".join(run.get("text", "") for run in runs))
        return 202


class PlainChat(Service):
    """Google Chat and Mattermost refuse the webhook's other fields."""

    field, most = "text", 4096

    def answer(self, request, body, size):
        if (
            body.keys() - {self.field, "allowed_mentions"}
            or not 0 < len(body.get(self.field, "")) <= self.most
        ):
            return 400
        self.posts.append(body[self.field])
        return 200


class Discord(PlainChat):
    field, most = "content", 2000


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        data = self.rfile.read(int(self.headers["Content-Length"] or 0))
        server = self.server
        status = (
            server.statuses.pop(0)
            if server.statuses
            else server.answer(self, json.loads(data or "{}"), len(data))
        )
        self.send_response(status)
        self.end_headers()
        self.wfile.write(b"ok" if isinstance(server, Slack) else b'{"requestId": "r1"}')

    do_GET = do_POST

    def log_message(self, *_):
        pass


@contextmanager
def serving(kind):
    with kind() as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()
