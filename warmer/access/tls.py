"""TLS for connections to Redis: one context that follows its files, and the names that a server may have."""

import ipaddress
import logging
import os
import socket
import ssl
from collections.abc import Callable, Iterable

from warmer.access.latest import Latest
from warmer.config.secrets import current
from warmer.config.settings import RedisSettings, Tls

log = logging.getLogger("warmer")

_LOOK_EVERY = 1.0
_WRONG_NAME = (62, 64)  # OpenSSL's codes for a host name and an IP address that do not match
_CUT_SHORT = (
    "the server ended the TLS handshake, as Redis does at its `maxclients` limit, "
    "or for a client certificate that it does not accept"
)


def is_ip(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


class Securer:
    """`hosts` are those that the schedule names. Their names also vouch for servers announced by address."""

    def __init__(self, tls: Tls, hosts: Iterable[str]) -> None:
        self._tls = tls
        self._seeds = [host for host in hosts if not is_ip(host)]
        self._accepted: dict[str, str] = {}
        self._built: tuple[object, ssl.SSLContext] | None = None
        self._tried: object = None
        self.context = Latest("tls", self._load, _LOOK_EVERY, "the TLS files are still being read")

    @classmethod
    def of(cls, server: RedisSettings) -> "Securer | None":
        return cls(server.tls, [host for host, _ in server.nodes]) if server.tls else None

    def names(self, host: str) -> list[str]:
        """Those for which the certificate of `host` may be, the likeliest first."""
        names = [self._accepted.get(host), self._tls.server_name, host, *(self._seeds if is_ip(host) else ())]
        return [name for name in dict.fromkeys(names) if name]

    def connect(self, dial: Callable[[], socket.socket], host: str, timeout: float) -> ssl.SSLSocket:
        """`ssl` checks one name in a handshake, so each further name takes a new connection, once."""
        context, mismatches = self.context.get(timeout), []
        for name in self.names(host):
            with dial() as plain:
                try:
                    secured = context.wrap_socket(plain, server_hostname=name)
                except ssl.SSLCertVerificationError as error:
                    if error.verify_code not in _WRONG_NAME:
                        raise
                    mismatches.append(error.verify_message.rstrip("."))
                    continue
                except (ssl.SSLEOFError, ssl.SSLZeroReturnError, ConnectionError):
                    raise ConnectionResetError(_CUT_SHORT) from None
            self._accepted[host] = name
            return secured
        raise ConnectionRefusedError(f"{'; '.join(mismatches)} (set `server_name` under `tls`)")

    def _load(self) -> ssl.SSLContext:
        tls = self._tls
        password = current(tls.key_password)
        state = password, [_stamp(path) for path in (tls.ca, tls.ca_path, tls.cert, tls.key) if path]
        if not self._built or self._built[0] != state:
            try:
                self._built = state, _context(tls, password)
            except (OSError, ValueError) as error:
                files = ", ".join(filter(None, (tls.ca, tls.ca_path, tls.cert, tls.key)))
                problem = f"the TLS settings cannot be used ({files or 'no files'}): {error}"
                if self._built and self._tried != state:
                    log.warning("The last ones stay in use: %s", problem, extra={"event": "secret_ignored"})
                self._tried = state
                raise ConnectionError(problem) from None
        return self._built[1]


def _stamp(path: str) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns, status.st_size


def _context(tls: Tls, password: str | None) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=tls.ca, capath=tls.ca_path, cadata=tls.ca_data)
    context.check_hostname = tls.verify and tls.check_hostname
    if not tls.verify:
        context.verify_mode = ssl.CERT_NONE
    if tls.cert:
        context.load_cert_chain(tls.cert, tls.key, password or "")  # with None, OpenSSL asks the terminal
    if tls.min_version:
        context.minimum_version = least_version(tls.min_version)
    if tls.ciphers:
        context.set_ciphers(tls.ciphers)
    return context


def least_version(number: str) -> ssl.TLSVersion:
    return ssl.TLSVersion[f"TLSv{number.replace('.', '_')}"]
