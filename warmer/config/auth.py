"""Builds an HTTP origin's `auth`."""

from urllib.parse import urlsplit

from warmer.config.addresses import is_http
from warmer.config.settings import OAuth2
from warmer.config.shapes import Section

_REQUIRED = ("token_url", "client_id", "client_secret")


def build_auth(origin: Section) -> OAuth2 | None:
    auth = origin.get("auth")
    if not auth or not (section := auth.get("oauth2")):
        return None
    _check_origin(origin)
    params = dict(given) if (given := section.get("params")) else {}
    for name in ("client_id", "client_secret", "scope", "audience"):
        if name in params and (name in section or name in _REQUIRED):
            given.fault(name, f"`{name}` is a setting of its own", "give it once, outside `params`")
    if scope := " ".join(section.get("scope", ())):
        params["scope"] = scope
    params |= section.pick("audience")
    if len(values := section.pick(*_REQUIRED)) < len(_REQUIRED):
        return None
    return OAuth2(**values, **section.pick("client_auth"), params=tuple(params.items()))


def _check_origin(origin: Section) -> None:
    url = origin.get("url")
    if not is_http(url):
        if origin.sound("url") and not origin.misspelt:
            origin.fault(
                "auth", "`auth` applies only to an HTTP origin", "give it an HTTP `url`, or remove it"
            )
    elif "@" in urlsplit(url).netloc:
        origin.fault("auth", "the `url` has a login, and `auth` gives another", "keep one")
    headers = origin.get("headers")
    if headers and any(name.lower() == "authorization" for name in headers.nodes):
        origin.fault("auth", "`auth` sets the Authorization header, which `headers` has too", "keep one")
