"""OAuth2 client credentials (RFC 6749, section 4.4): one process's access token for an origin.

The grant is one form and one JSON reply. The OAuth libraries send it through a client of their own, which
knows neither the call's deadline nor the budget, and they quote the provider's reply in their errors.
"""

import contextlib
import json
import re
import threading
import time
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import urlencode

import httpx

from warmer.config.secrets import current
from warmer.config.settings import OAuth2, OriginSettings
from warmer.errors import RetryAfter, WarmerError
from warmer.origins.failures import Blame, OriginError
from warmer.origins.http import deadlines, replies
from warmer.origins.http.transport import Api, Reply, Request
from warmer.origins.redaction import client_login

_USUAL_LIFE = 3600.0  # of a token that comes without one
_RENEW_AHEAD = 60.0  # or a fifth of a shorter life
_TOKEN = re.compile(r"[!-~]+")
# Only these are repeated, because a provider's own words may quote the secret.
_REMEDIES = {
    "invalid_client": "check `client_id` and `client_secret`, or try the other `client_auth`",
    "unauthorized_client": "check the client's secret, and that it may use client credentials",
    "access_denied": "check the client's secret and its `audience`",
    "invalid_scope": "check `scope`",
    "invalid_target": "check `audience` and `params`",
    "invalid_request": "check `audience` and `params`, or try the other `client_auth`",
    "invalid_grant": "check that the client may use client credentials",
    "unsupported_grant_type": "check that the client may use client credentials",
}


@dataclass
class Token:
    value: str = field(repr=False)
    renew_at: float  # on the monotonic clock
    expires_at: float

    def signed(self, request: Request) -> Request:
        return request._replace(headers={**request.headers, "authorization": f"Bearer {self.value}"})

    def expire(self) -> None:
        """A late 401 ends the token that it was for, and not the one that has replaced it."""
        self.renew_at = self.expires_at = 0.0


class Tokens:
    """Shared by the threads and caches of a process. One of them asks, and the others take its answer."""

    def __init__(self, origin: OriginSettings, auth: OAuth2, base: httpx.URL) -> None:
        self._auth = auth
        self._name = f"the token endpoint of origin {origin.name!r}"
        self._url = url = base.join(auth.token_url)
        self.at_origin = (url.scheme, url.netloc) == (base.scheme, base.netloc)
        # A gateway may ask its key of every request. No other host gets it.
        own = {n: v for n, v in origin.headers.items() if self.at_origin and n not in origin.header_fields}
        self._api = Api(replace(origin, url=str(url), headers=own), self._name)
        self._lock = threading.Lock()
        self._token = Token("", 0.0, 0.0)
        self._failures, self._failure = 0, ""

    @property
    def latest(self) -> Token:
        return self._token

    def ready(self) -> Token | None:
        """None if the caller should `renew`. A token that is only due serves while another thread does."""
        token = self._token
        usable_until = token.expires_at if self._lock.locked() else token.renew_at
        return token if time.monotonic() < usable_until else None

    def renew(self) -> None:
        """Leaves a usable token in `latest`, within the call's deadline. Makes one request at most."""
        old, failures = self._token, self._failures
        if not self._lock.acquire(timeout=deadlines.left()):
            raise OriginError(f"{self._name} did not answer in time", Blame.OUTAGE)
        try:
            now = time.monotonic()
            if now < self._token.renew_at:
                return
            if now < old.expires_at:
                self._renew_early(old)
            elif self._failures != failures:
                raise OriginError(self._failure, Blame.OUTAGE)
            else:
                self._fetch()
        finally:
            self._lock.release()

    def close(self) -> None:
        self._api.close()

    def _renew_early(self, old: Token) -> None:
        """If it fails, the load still has half of its time, and the old token."""
        old.renew_at = (time.monotonic() + old.expires_at) / 2
        with contextlib.suppress(WarmerError), deadlines.within(deadlines.left() / 2):
            self._fetch()

    def _fetch(self) -> None:
        asked_at = time.monotonic()
        try:
            self._token = self._read(self._api.send(self._request()), asked_at)
        except RetryAfter:
            self._failed(f"{self._name} asked for a pause")
            raise
        except WarmerError as error:
            # No key is at fault, and one refusal must not count against the origin once for each waiter.
            self._failed(
                f"{self._name} did not answer in time" if isinstance(error, TimeoutError) else str(error)
            )
            raise OriginError(self._failure, Blame.OUTAGE) from None

    def _failed(self, message: str) -> None:
        self._failure = message
        self._failures += 1

    def _request(self) -> Request:
        auth = self._auth
        client_id, secret = current(auth.client_id), current(auth.client_secret)
        form = {"grant_type": "client_credentials"} | {name: current(value) for name, value in auth.params}
        headers = {
            "content-type": "application/x-www-form-urlencoded",
            "accept": "application/json",
            "accept-encoding": "identity",  # a refusal's body is read as it comes
        }
        if auth.client_auth == "body":
            form |= {"client_id": client_id, "client_secret": secret}
        else:
            headers["authorization"] = f"Basic {client_login(client_id, secret)}"
        return Request("POST", self._url.raw_path, headers, urlencode(form).encode())

    def _read(self, reply: Reply, asked_at: float) -> Token:
        status, headers, content = reply
        if status >= 400 and (seconds := replies.pause(headers)):
            raise RetryAfter(seconds)
        try:
            document = json.loads(content)
        except (ValueError, RecursionError):
            document = None
        value = replies.pick(document, ("access_token",))
        if 200 <= status < 300 and isinstance(value, str) and _TOKEN.fullmatch(value):
            life = _life(replies.pick(document, ("expires_in",)))
            return Token(value, asked_at + life - min(_RENEW_AHEAD, life / 5), asked_at + life)
        raise OriginError(f"{self._name} answered {status}{self._reason(status, document)}")

    def _reason(self, status: int, document: Any) -> str:
        code = replies.pick(document, ("error",))
        if isinstance(code, str) and code in _REMEDIES:
            return f", {code} ({_REMEDIES[code]})"
        if status < 300:
            return ", but with no usable `access_token` (check `token_url`)"
        if status < 400 or status in (404, 405):
            return f" for {self._url.path} (check `token_url`; no redirect is followed)"
        return f" ({_REMEDIES['invalid_client']})" if status in (400, 401, 403) else ""


def _life(given: Any) -> float:
    """Providers give a number, its text, or nothing."""
    try:
        seconds = float(given)
    except (TypeError, ValueError, OverflowError):
        return _USUAL_LIFE
    return seconds if seconds > 0 else _USUAL_LIFE
