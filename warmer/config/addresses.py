"""The URLs and addresses of Redis, the broker and the origins."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from warmer.config.secrets import Secret, Source, Template
from warmer.config.settings import RedisSettings, Tls
from warmer.config.units import parse_count, parse_switch
from warmer.config.words import Invalid

_ENCODE = "percent-encode any / ? # [ ] or @ in the password"
_TLS_FILES = {
    "ssl_ca_certs": "ca",
    "ssl_ca_path": "ca_path",
    "ssl_certfile": "cert",
    "ssl_keyfile": "key",
}
_REDIS_OPTIONS = ("db", "username", "password", "ssl_cert_reqs", "ssl_check_hostname", *_TLS_FILES)


def _url(value: Any, example: str) -> str:
    url = str(value).strip()
    if not isinstance(value, str) or not re.fullmatch(r"[A-Za-z][\w+.-]*://[^\x00-\x1f]*", url):
        raise Invalid(value, "is not a URL", f"write it like {example}")
    scheme, _, rest = url.partition("://")
    return f"{scheme.lower()}://{rest}"


def _split(url: str) -> SplitResult:
    try:
        parts = urlsplit(url)
        if parts.port != 0:
            return parts
    except ValueError:
        pass
    raise Invalid(url, "has a host or port that cannot be read", f"give host:port, and {_ENCODE}")


def is_http(url: str | None) -> bool:
    return url is not None and url.startswith(("http://", "https://"))


def parse_origin_url(value: Any) -> str:
    url = _url(value, "postgresql://user@host/db, sqlite:///shop.db or https://api.example.com")
    if is_http(url) and (not _split(url).hostname or re.search(r"[\s#]", url)):
        raise Invalid(value, "needs a host, and no space or #", "write it like https://api.example.com/v1")
    return re.sub(r"^postgres(?=[:+])", "postgresql", url)


def parse_token_url(value: Any) -> str:
    url = re.sub(r"^\w+://", lambda scheme: scheme[0].lower(), str(value).strip())
    whole = is_http(url) and _split(url).hostname and "@" not in _split(url).netloc
    if not (whole or re.match(r"/(?![/\\])", url)) or not re.fullmatch(r'[!"$-~]+', url):
        remedy = "write it like /oauth/token or https://login.example.com/token, with no login, space or #"
        raise Invalid(value, "is neither a path nor an HTTP URL", remedy)
    return url


def parse_broker_url(value: Any) -> str:
    url = _url(value, "redis://host:6379/1 or amqp://host")
    if "cluster" in url.partition("://")[0]:
        raise Invalid(
            value, "names a Redis Cluster, which Celery cannot use", "use a single Redis or RabbitMQ"
        )
    for demand in re.findall(r"[?&]ssl_cert_reqs=([^&;]*)", url):
        if not re.fullmatch("required|optional|none|CERT_(REQUIRED|OPTIONAL|NONE)", demand):
            raise Invalid(value, "has an unknown ssl_cert_reqs", "use required or none")
    return url


def broker_node(url: str) -> tuple[str, int] | None:
    """The server of a broker that is one Redis."""
    try:
        parts = _split(url)
    except Invalid:
        return None
    return (parts.hostname or "", parts.port or 6379) if parts.scheme in ("redis", "rediss") else None


def parse_nodes(value: Any, port: int) -> tuple[tuple[str, int], ...]:
    """`host:port`, or several with commas between, as one environment variable would hold them."""
    if isinstance(value, tuple | list) and len(value) == 2:
        return ((str(value[0]), parse_count(value[1], 1, 65535)),)
    nodes = []
    for address in str(value).split(","):
        match = re.fullmatch(r"(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]+))(?::([0-9]{1,5}))?", address.strip())
        if not match or not 0 < int(match[3] or port) < 65536:
            raise Invalid(
                value, "is not an address", f"write host:port, as in redis-a:{port} or '[::1]:{port}'"
            )
        nodes.append(((match[1] or match[2]).lower(), int(match[3] or port)))
    return tuple(nodes)


def parse_redis_url(value: Any) -> RedisSettings:
    parts = _split(_url(value, "redis://localhost:6379/0"))
    if parts.scheme not in ("redis", "rediss", "unix"):
        remedy = "use redis://, rediss:// or unix://; Sentinel and Cluster take `sentinels` or `cluster`"
        raise Invalid(value, "has an unknown scheme", remedy)
    unix = parts.scheme == "unix"
    if parts.fragment or bool(parts.hostname) == unix or (unix and not parts.path):
        raise Invalid(value, "names no server", f"write redis://host or unix:///path, and {_ENCODE}")
    options = dict(parse_qsl(parts.query))
    if not options.keys() <= set(_REDIS_OPTIONS):
        remedy = f"the options are {', '.join(_REDIS_OPTIONS)}; timeouts come from `redis_timeout`"
        raise Invalid(value, "has an unknown option", remedy)
    db = options.get("db") or ("" if unix else parts.path.strip("/")) or "0"
    if not re.fullmatch("[0-9]{1,9}", db):
        raise Invalid(value, "has a database that is not a number", f"end it like /0, and {_ENCODE}")
    if parts.scheme != "rediss" and any(name.startswith("ssl_") for name in options):
        raise Invalid(value, "has TLS options, and does not use TLS", "start it with rediss://")
    return RedisSettings(
        "single",
        nodes=((parts.hostname, parts.port or 6379),) if parts.hostname else (),
        socket=unquote(parts.path) if unix else None,
        db=int(db),
        username=unquote(parts.username or "") or options.get("username"),
        password=unquote(parts.password or "") or options.get("password"),
        tls=_tls(value, options) if parts.scheme == "rediss" else None,
    )


def reread_url(template: Template, url: str, parse: Callable[[str], str]) -> Secret:
    return Secret.of(Source(template, url, parse, _without_secrets))


def reread_redis_url(
    template: Template, redis: RedisSettings, parse: Callable[[str], RedisSettings]
) -> RedisSettings:
    source = Source(template, redis, parse, _without_login)
    return replace(redis, username=Secret.of(source, _username), password=Secret.of(source, _password))


def _without_secrets(url: str) -> list[str]:
    """A broker may be several URLs. As SQLAlchemy reads a password, it may hold / ? and #."""
    urls = re.split(r";(?=\w+://)", url)
    return [re.sub(r"://[^:/?]*(:(?!\d+/).*)?@", "://", each).partition("?")[0] for each in urls]


def _without_login(redis: RedisSettings) -> RedisSettings:
    return replace(redis, username=None, password=None)


def _username(redis: RedisSettings) -> str:
    return redis.username or ""


def _password(redis: RedisSettings) -> str:
    return redis.password or ""


def _tls(url: str, options: dict[str, str]) -> Tls:
    demand = options.get("ssl_cert_reqs", "required").lower().removeprefix("cert_")
    if demand not in ("none", "optional", "required"):
        raise Invalid(url, "has an unknown ssl_cert_reqs", "use required or none")
    files: dict[str, Any] = {field: options.get(name) for name, field in _TLS_FILES.items()}
    named = parse_switch(options.get("ssl_check_hostname", True))
    return Tls(**files, verify=demand != "none", check_hostname=named)
