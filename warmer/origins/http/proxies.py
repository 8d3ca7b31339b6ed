"""The proxy that the environment names for an HTTP origin."""

import urllib.request

import httpcore
import httpx

from warmer.origins.usercode import misconfigured

_SOCKS_PORT = 1080


class _Login(tuple[bytes, bytes]):
    """httpcore's debug log shows the arguments of a SOCKS handshake."""

    def __repr__(self) -> str:
        return "***"


def proxy_for(url: httpx.URL) -> httpcore.Proxy | None:
    named = urllib.request.getproxies()
    scheme = url.scheme if named.get(url.scheme) else "all"
    if not (address := named.get(scheme)) or urllib.request.proxy_bypass(url.netloc.decode()):
        return None
    try:
        given = httpx.Proxy(address if "://" in address else f"http://{address}")
    except (ValueError, httpx.InvalidURL):
        raise misconfigured(
            f"{scheme.upper()}_PROXY is not an http://, https:// or socks5:// address "
            f"(correct it, or add {url.host} to NO_PROXY)"
        ) from None
    place = given.url
    if place.scheme.startswith("socks") and place.port is None:
        place = place.copy_with(port=_SOCKS_PORT)
    proxy = httpcore.Proxy(str(place), auth=given.raw_auth)
    if proxy.auth:
        proxy.auth = _Login(proxy.auth)
    return proxy
