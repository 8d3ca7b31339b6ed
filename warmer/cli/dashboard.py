"""Where Flower listens and who may see it, checked before anything starts."""

import errno
import ipaddress
import logging
import os
import socket
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import typer

from warmer.errors import WarmerError

log = logging.getLogger("warmer")

LOGIN_VARIABLE = "WARMER_FLOWER_LOGIN"
ADDRESS = "127.0.0.1"
PORT = 5555

_OAUTH_NEEDS = ("FLOWER_AUTH", "FLOWER_AUTH_PROVIDER")
_SETTINGS_FILE = Path("flowerconfig.py")


def _port(given: str | int) -> int:
    """For a Service named warmer-flower, Kubernetes sets our variable to that Service's address."""
    if (text := str(given).strip()).startswith("tcp://"):
        return PORT
    if not (text.isdecimal() and 0 < int(text) < 65536):
        raise typer.BadParameter(f"{text!r} is not a port from 1 to 65535")
    return int(text)


AddressOption = Annotated[
    str,
    typer.Option(
        "--flower-address",
        "--address",
        envvar="WARMER_FLOWER_ADDRESS",
        help="Where Flower listens. Anything but loopback needs a login.",
    ),
]
PortOption = Annotated[
    int, typer.Option("--flower-port", "--port", envvar="WARMER_FLOWER_PORT", parser=_port, metavar="PORT")
]
_LOGIN_FLAGS = ("--flower-login", "--login")
LoginOption = Annotated[
    str | None,
    typer.Option(
        *_LOGIN_FLAGS, envvar=LOGIN_VARIABLE, metavar="USER:PASSWORD", help=f"Better: set {LOGIN_VARIABLE}."
    ),
]


def hide_login(login: str | None) -> None:
    """Starts this command again with the login in its environment, where `ps` does not show it."""
    words, kept = iter(sys.orig_argv), []
    for word in words:
        if word in _LOGIN_FLAGS:
            next(words, None)
        elif word.partition("=")[0] not in _LOGIN_FLAGS:
            kept.append(word)
    if login and kept != sys.orig_argv:
        os.execve(sys.executable, kept, os.environ | {LOGIN_VARIABLE: login})


def _flower_variables() -> dict[str, str]:
    """Those that are not empty. Flower reads the rest of a name in any case."""
    return {name.upper(): value for name, value in os.environ.items() if name.startswith("FLOWER_") and value}


def _uses_oauth() -> bool:
    """Refuses half a set-up, with which Flower would let everybody in, or nobody."""
    variables = _flower_variables()
    if not any(name in _OAUTH_NEEDS or name.startswith("FLOWER_OAUTH2_") for name in variables):
        return False
    if missing := [name for name in _OAUTH_NEEDS if name not in variables]:
        raise typer.BadParameter(f"it lacks {' and '.join(missing)}", param_hint="Flower's OAuth login")
    return True


def _check_settings_file(guarded: bool) -> None:
    """warmer does not run Flower's file of settings, which may be where a login was meant to come from."""
    if "FLOWER_CONF" in _flower_variables():
        place = "FLOWER_CONF"
    elif _SETTINGS_FILE.is_file() and b"auth" in _SETTINGS_FILE.read_bytes():
        place = str(_SETTINGS_FILE)
    else:
        return
    problem = "warmer does not read Flower's file of settings, nor a login in it"
    if not guarded:
        raise typer.BadParameter(f"{problem} (set {LOGIN_VARIABLE}=USER:PASSWORD)", param_hint=place)
    log.warning("%s: %s", place, problem, extra={"event": "flower_settings_ignored"})


@dataclass(frozen=True)
class Dashboard:
    address: str
    port: int
    login: str | None = field(repr=False)

    @property
    def url(self) -> str:
        """Of the Caches page."""
        host = f"[{self.address}]" if ":" in self.address else self.address
        variables = _flower_variables()
        scheme = "https" if {"FLOWER_CERTFILE", "FLOWER_KEYFILE"} <= variables.keys() else "http"
        prefix = variables.get("FLOWER_URL_PREFIX", "").strip("/")
        return f"{scheme}://{host}:{self.port}" + (f"/{prefix}/" if prefix else "")

    @property
    def logins(self) -> list[str]:
        """warmer's own, and those of Flower's variable."""
        listed = _flower_variables().get("FLOWER_BASIC_AUTH")
        return [*filter(None, [self.login]), *(listed.split(",") if listed else ())]

    def check(self) -> None:
        for login in self.logins:
            user, _, password = login.partition(":")
            if not (user and password and login.isascii()):  # Flower cannot compare other letters
                place = "Flower's login" if login == self.login else "FLOWER_BASIC_AUTH"
                raise typer.BadParameter("write it as USER:PASSWORD, in ASCII", param_hint=place)
        guarded = _uses_oauth() or bool(self.logins)
        _check_settings_file(guarded)
        if not guarded and not self._is_loopback():
            raise typer.BadParameter(
                f"{self.address!r} would open Flower to other machines, so it needs a login "
                f"(set {LOGIN_VARIABLE}=USER:PASSWORD)",
                param_hint="Flower's address",
            )
        family = socket.AF_INET6 if ":" in self.address else socket.AF_INET
        try:
            socket.create_server((self.address, self.port), family=family).close()
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                problem = f"Flower's port {self.port} is in use (choose another with --flower-port)"
            else:
                problem = f"Flower cannot listen at {self.url}: {error.strerror}"
            raise WarmerError(problem) from error

    def _is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.address).is_loopback
        except ValueError:
            return self.address == "localhost"
