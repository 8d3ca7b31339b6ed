"""Makes a TLS connection to the broker check the certificate, and the name in it."""

import ssl as tls
from collections.abc import Mapping
from typing import Any

from kombu import Connection


class VerifiedConnection(Connection):
    """Left to itself, kombu checks no name over AMQP, and gives a list of URLs the TLS options of one."""

    # kombu calls this for each URL that it turns to, once the URL's own options have replaced the app's.
    def _init_params(self, *, hostname: str | None, transport: Any, ssl: Any, **params: Any) -> None:
        given = ssl if isinstance(ssl, Mapping) else {}
        if transport == "amqps" or (ssl and transport in ("amqp", "pyamqp")):
            ssl = _amqp_options(given, hostname or "localhost")
        elif transport == "rediss" or (ssl and transport in ("redis", "sentinel")):
            ssl = {"ssl_cert_reqs": tls.CERT_REQUIRED, "ssl_check_hostname": True, **given}
        super()._init_params(hostname=hostname, transport=transport, ssl=ssl, **params)


def _amqp_options(given: Mapping[str, Any], hostname: str) -> dict[str, Any]:
    # In a URL the options begin with ssl_, and py-amqp's do not.
    named = {name.removeprefix("ssl_"): value for name, value in given.items()}
    options = {name: value for name, value in named.items() if name in ("ca_certs", "certfile", "keyfile")}
    options["cert_reqs"] = demand = named.get("cert_reqs", tls.CERT_REQUIRED)
    return options if demand == tls.CERT_NONE else options | {"server_hostname": hostname}
