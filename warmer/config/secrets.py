"""Settings that hold `${file:...}`. Secrets follow their files, so that they can be rotated."""

import codecs
import logging
import os
import stat
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeVar

from warmer.config.words import Invalid

log = logging.getLogger("warmer")

MAX_BYTES = 1_000_000
_REMEMBERED = 32  # former values, for redaction

Text = TypeVar("Text", str, str | None)


class File(NamedTuple):
    path: str
    default: str | None = None  # for a file that is missing or empty

    def read(self) -> str:
        """Without a byte order mark or final line breaks, and perhaps empty. Raises Invalid."""
        try:
            if not stat.S_ISREG(os.stat(self.path).st_mode):  # opening a pipe could block for ever
                raise Invalid(self.path, "is not an ordinary file", "name the file that holds the value")
            with open(self.path, "rb") as stream:
                content = stream.read(MAX_BYTES + 1)
        except (OSError, ValueError) as error:
            if isinstance(error, Invalid):
                raise
            if isinstance(error, FileNotFoundError) and self.default is not None:
                return ""
            cause = getattr(error, "strerror", None) or "its name is not valid"
            remedy = "create or mount it, and let this user read it"
            raise Invalid(self.path, f"cannot be read: {cause}", remedy) from None
        if len(content) > MAX_BYTES:
            raise Invalid(self.path, f"is larger than {MAX_BYTES:,} bytes", "keep only the value in it")
        wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        try:
            return content.decode("utf-16" if wide else "utf-8-sig").rstrip("\r\n")
        except UnicodeError:
            raise Invalid(self.path, "is not UTF-8 text", "save it as UTF-8") from None


Template = tuple[str | File, ...]
"""A setting's text, with the environment read into it and the files not."""


class Source:
    """One setting's latest good value. `server` gives the part of a value that may not change."""

    def __init__(
        self,
        template: Template,
        value: Any,
        parse: Callable[[str], Any],
        server: Callable[[Any], object] = type,
    ) -> None:
        self.template = template
        self.first = value
        self.seen: deque[Any] = deque(maxlen=_REMEMBERED)
        self._parse = parse
        self._server = server
        self._latest = "", value  # with the last text read, in one piece for other threads
        self._present: set[File] = set()
        self.read()  # to learn which files are there

    def read(self) -> Any:
        before, value = self._latest
        try:
            text = "".join(part if isinstance(part, str) else self._content(part) for part in self.template)
        except Invalid:
            return value  # it is being replaced
        if text != before:
            try:
                value = self._checked(text)
            except Invalid as error:
                self._warn(error.problem)
            self._latest = text, value
        return value

    def _content(self, file: File) -> str:
        if (content := file.read()).strip():
            self._present.add(file)
            return content
        if file.default is None or file in self._present:
            raise Invalid(file.path, "is empty", "write the value into it")
        return file.default

    def _checked(self, text: str) -> Any:
        self.seen.append(value := self._parse(text))
        # Processes would move one by one, and store two servers' data as one app's.
        if self._server(value) != self._server(self.first):
            raise Invalid(text, "names another server or database, which takes a restart", "restart")
        return value

    def _warn(self, problem: str) -> None:
        files = " and ".join(part.path for part in self.template if isinstance(part, File))
        extra = {"event": "secret_ignored"}
        log.warning("The value from %s %s. The last one stays in use", files, problem, extra=extra)


class Secret(str):
    """As text, the value at start-up. It is compared and shown as it was written, whatever its files hold."""

    source: Source
    pick: Callable[[Any], str]

    @classmethod
    def of(cls, source: Source, pick: Callable[[Any], str] = str) -> Self:
        secret = cls(pick(source.first))
        secret.source, secret.pick = source, pick
        return secret

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Secret) and self.source.template == other.source.template

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.source.template)

    def __repr__(self) -> str:
        # Fingerprints are made from this, so a rotation leaves them as they are.
        return repr("".join(p if isinstance(p, str) else f"${{file:{p.path}}}" for p in self.source.template))


def reread(template: Template, value: str, parse: Callable[[str], str]) -> Secret:
    return Secret.of(Source(template, value, parse))


def current(setting: Text) -> Text:
    """A setting as plain text, with its files read again."""
    return setting.pick(setting.source.read()) if isinstance(setting, Secret) else setting


def versions(setting: str | None) -> list[str]:
    """The first, the recent and the present values of a setting."""
    if not isinstance(setting, Secret):
        return [setting] if setting else []
    source = setting.source
    return [setting.pick(value) for value in (source.first, source.read(), *list(source.seen))]
