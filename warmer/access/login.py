"""What a connection logs in with: a password, which may follow a file, or a credential provider's token."""

import contextlib
import logging
import pkgutil
from typing import Any

from warmer.access.latest import Latest
from warmer.config.search_path import search_working_directory
from warmer.config.secrets import current

log = logging.getLogger("warmer")

Words = tuple[str, ...]
"""The arguments of AUTH. There are none where no login is needed."""

ASK_EVERY = 30.0  # a provider does not say when its token ends, and renews it minutes before
FIRST_TOKEN_WITHIN = 20.0


class Login:
    def __init__(self, username: str | None, password: str | None, provider: object = None) -> None:
        self._username, self._password = username, password
        self._tokens = None if provider is None else _tokens_of(provider)

    def words(self, timeout: float) -> Words:
        """For a new connection. Raises ConnectionError while a provider has given no token."""
        if self._tokens:
            return self._tokens.get(timeout)
        user, password = current(self._username), current(self._password)
        return (user, password or "") if user else (password,) if password else ()

    def token(self, timeout: float = 0.0) -> Words:
        """The provider's latest, if there is one. An open connection must move to it."""
        if self._tokens:
            with contextlib.suppress(ConnectionError):
                return self._tokens.get(timeout)
        return ()

    def refused(self) -> None:
        if self._tokens:
            self._tokens.doubt()


class _Provider:
    """Calls a redis-py credential provider. What that raises may quote a secret, so only its type is told."""

    def __init__(self, ref: object) -> None:
        self._ref = ref
        self.name = f"the credential provider {ref if isinstance(ref, str) else type(ref).__name__}"
        self._provider: Any = None
        self._failing = False

    def fetch(self) -> Words:
        try:
            words = self._call()
        except ConnectionError as error:
            if not self._failing:
                log.warning("No new token for Redis: %s", error, extra={"event": "credentials_failed"})
            self._failing = True
            raise
        self._failing = False
        return words

    def _call(self) -> Words:
        found = self._provider or self._resolve()
        try:
            if isinstance(found, type) or not hasattr(found, "get_credentials"):
                found = found()
            self._provider = found
            words = found.get_credentials()
        except Exception as error:
            raise ConnectionError(f"{self.name} raised {type(error).__name__}") from None
        sound = isinstance(words, tuple | list) and len(words) in (1, 2)
        if not (sound and all(isinstance(word, str | bytes) for word in words)):
            raise ConnectionError(f"{self.name} must return (token,) or (username, token)")
        return tuple(words)

    def _resolve(self) -> Any:
        found: Any = self._ref
        if isinstance(found, str):
            search_working_directory()
            try:
                found = pkgutil.resolve_name(found)
            except Exception as error:
                cause = error if isinstance(error, ImportError | AttributeError) else type(error).__name__
                raise ConnectionError(f"cannot import {self.name}: {cause}") from None
        if not (callable(found) or hasattr(found, "get_credentials")):
            raise ConnectionError(f"{self.name} has no get_credentials(), and makes no provider")
        return found


_tokens: dict[object, Latest[Words]] = {}


def _tokens_of(ref: object) -> Latest[Words]:
    """One for each provider in a process, whoever connects with it."""
    provider = _Provider(ref)
    tokens = Latest("token", provider.fetch, ASK_EVERY, f"{provider.name} has not answered yet")
    return _tokens.setdefault(ref if isinstance(ref, str) else id(ref), tokens)
