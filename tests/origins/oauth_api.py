"""An API that issues tokens, and answers only those that are live."""

import base64
import secrets
import threading
import time
from urllib.parse import parse_qsl, unquote, urlsplit

from tests.support import HttpOrigin

SECRET = "s3cr+t/ope:n%sesame"


class OAuthApi(HttpOrigin):
    """`/token` issues. Any other path has `pages` pages. `tokens` may be shared with a second server."""

    def __init__(self, pages=1, life=3600.0, tokens=None):
        super().__init__(self._page)
        self.pages, self.life, self.secret = pages, life, SECRET
        self.tokens = {} if tokens is None else tokens  # when each expires
        self.says = {"expires_in": life}
        self.issuing = threading.Event()
        self.issuing.set()
        self.token_status = 200
        self.refused = 0

    @property
    def auth(self):
        return {"oauth2": {"token_url": "/token", "client_id": "warmer app", "client_secret": SECRET}}

    def revoke(self):
        self.tokens.update(dict.fromkeys(self.tokens, 0.0))

    def bearers(self):
        sent = [_authorization(call.headers) for call in self.calls if call.path != "/token"]
        return [list(self.tokens).index(each.removeprefix("Bearer ")) for each in sent]

    def _page(self, path):
        number = int(dict(parse_qsl(urlsplit(path).query)).get("after", 0))
        return {"items": [number], "cursor": number + 1 if number + 1 < self.pages else None}

    def _answer(self, path, headers, body):
        answer, sent = super()._answer(path, headers, body), _authorization(headers)
        if path == "/token":
            return self._issue(sent, dict(parse_qsl(body.decode())))
        if time.time() < self.tokens.get(sent.removeprefix("Bearer "), 0):
            return answer
        self.refused += 1
        return 401, {"error": f"{sent} has expired"}

    def _issue(self, sent, form):
        self.issuing.wait(30)
        login = form.get("client_id"), form.get("client_secret")
        if sent.startswith("Basic "):
            login = tuple(map(unquote, base64.b64decode(sent[6:]).decode().split(":")))
        if login != ("warmer app", self.secret):
            return 401, {"error": "invalid_client", "error_description": f"{login} of {sent} is wrong"}
        if self.token_status != 200:
            return self.token_status, {"error": f"no token for {login}"}
        self.tokens[token := secrets.token_hex(16)] = time.time() + self.life
        return 200, {"access_token": token, "token_type": "bearer", **self.says}


def _authorization(headers):
    return {name.lower(): value for name, value in headers.items()}.get("authorization", "")
