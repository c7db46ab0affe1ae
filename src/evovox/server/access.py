"""Origin checks and token authentication. `token` is the server's secret, or None for none."""

import base64
import hmac
from contextlib import suppress
from urllib.parse import urlsplit

from aiohttp import hdrs, web

from evovox.server.config import is_loopback


def check_origin(request: web.Request, token: str | None) -> None:
    """Reject a cross-origin request: browsers let any page open a WebSocket or post to loopback.

    Raises:
        web.HTTPBadRequest: The `Host` or `Origin` header is malformed.
        web.HTTPForbidden: The two differ, or `token` is None and `Host` is not loopback.
    """
    try:
        host = urlsplit(f"//{request.host}")
        origin = urlsplit(request.headers.get(hdrs.ORIGIN, host.geturl()))
    except ValueError:
        raise web.HTTPBadRequest(text="The Host or Origin header is malformed.\n") from None
    if origin.netloc.lower() != host.netloc.lower():
        raise web.HTTPForbidden(text="Pages of other origins cannot use this server.\n")
    # With DNS rebinding, another site's name resolves to loopback and passes the check above.
    if not token and not is_loopback(host.hostname or ""):
        raise web.HTTPForbidden(
            text="Without a token, the Host header must be localhost or a loopback address. "
            "Behind a proxy or a tunnel, start the server with EVOVOX_TOKEN.\n"
        )


def check_token(request: web.Request, token: str | None) -> None:
    """Require `request` to contain `token`.

    Raises:
        web.HTTPUnauthorized: The token is missing or invalid.
    """
    if not has_valid_token(request, token):
        raise web.HTTPUnauthorized(
            text="This server requires its token: as `Authorization: Bearer TOKEN`, as the basic "
            "authentication password with any username, or as `token=` in the query.\n",
            headers={hdrs.WWW_AUTHENTICATE: 'Basic realm="evovox", charset="UTF-8"'},
        )


def has_valid_token(request: web.Request, token: str | None) -> bool:
    """Return whether `token` is None, or is in the `Authorization` header or the query."""
    scheme, _, credential = request.headers.get(hdrs.AUTHORIZATION, "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            credential = base64.b64decode(credential).decode().partition(":")[2]
    query_token = request.query.get("token", "")
    return is_valid_token(credential, token) or is_valid_token(query_token, token)


def is_valid_token(candidate: str, token: str | None) -> bool:
    """Return whether `token` is None or equals `candidate`, compared in constant time."""
    if token is None:
        return True
    return hmac.compare_digest(
        candidate.encode(errors="surrogatepass"), token.encode(errors="surrogatepass")
    )
