"""Where Flower listens and who may see it, checked before anything starts."""

import errno
import ipaddress
import os
import socket
import sys
from dataclasses import dataclass, field
from typing import Annotated

import typer

from warmer.errors import WarmerError

LOGIN_VARIABLE = "WARMER_FLOWER_LOGIN"
ADDRESS = "127.0.0.1"
PORT = 5555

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
    int, typer.Option("--flower-port", "--port", envvar="WARMER_FLOWER_PORT", min=1, max=65535)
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


@dataclass(frozen=True)
class Dashboard:
    address: str
    port: int
    login: str | None = field(repr=False)

    @property
    def url(self) -> str:
        host = f"[{self.address}]" if ":" in self.address else self.address
        return f"http://{host}:{self.port}"

    def check(self) -> None:
        if self.login:
            user, _, password = self.login.partition(":")
            if not (user and password and self.login.isascii()):  # Flower cannot compare other letters
                raise typer.BadParameter("write it as USER:PASSWORD, in ASCII", param_hint="Flower's login")
        elif not self._is_loopback():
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
