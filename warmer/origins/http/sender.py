"""Sends one load's requests: each with a token if the origin needs one, and each within its budget."""

import time
from collections.abc import Callable

from warmer.origins.http import deadlines
from warmer.origins.http.oauth import Token, Tokens
from warmer.origins.http.transport import Api, Reply, Request


class Sender:
    """The load's permit pays for its first request, and `spend` for each of the others."""

    def __init__(self, api: Api, tokens: Tokens | None, spend: Callable[[], None] | None) -> None:
        self._api, self._tokens, self._spend = api, tokens, spend
        self._paid = True

    def send(self, request: Request) -> Reply:
        """Inside `Api.call`, whose deadline covers a token's request and the retry too."""
        if not self._tokens:
            return self._send(request)
        token = self._token(self._tokens)
        reply = self._send(token.signed(request))
        if reply.status != 401:
            return reply
        token.expire()
        return self._send(self._token(self._tokens).signed(request))

    def _send(self, request: Request) -> Reply:
        self._pay()
        self._paid = False
        return self._api.send(request)

    def _token(self, tokens: Tokens) -> Token:
        """Pays first, so that nobody waits for budget while the others wait for it to bring a token.

        A grant is for its moment. Ten loads that were granted over a second, and have all waited for one slow
        token, would otherwise send together. So they pay again.
        """
        self._pay()
        if token := tokens.ready():
            return token
        began = time.monotonic()
        tokens.renew()
        if tokens.at_origin or time.monotonic() - began > 0.5 / self._api.origin.rate:
            self._paid = False
            self._pay()
        return tokens.latest

    def _pay(self) -> None:
        if self._spend and not self._paid:
            with deadlines.stopped():
                self._spend()
        self._paid = True
