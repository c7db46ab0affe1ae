"""Validation of `X-Twilio-Signature`, which for a WebSocket handshake is an HMAC of its URL."""

import base64
import hmac
import re
from collections.abc import Iterator

from aiohttp import hdrs, web

from evovox.server.access import is_valid_token

_SIGNATURE_HEADER = "X-Twilio-Signature"
_SETTINGS_HEADER = "X-Twilio-Webhooks-Signature-Settings"
_DIGESTS = ("sha1", "sha256")  # SHA-256 is for accounts that sign with a shared key
_URL_PARTS = re.compile(
    r"(?P<scheme>\w+)://([^/?]*@)?(?P<host>[^/?]*?)(?P<port>:\d+)?(?P<path>/[^?]*)?(?P<query>\?.*)?",
    re.DOTALL,
)


def get_signature_headers(request: web.Request) -> dict[str, str]:
    """Return the headers of `request` that the agent needs to validate the signature itself."""
    names = (_SIGNATURE_HEADER, _SETTINGS_HEADER)
    return {name: request.headers[name] for name in names if name in request.headers}


def check_signature(request: web.Request, auth_token: str, public_url: str | None) -> None:
    """Check that Twilio signed the URL of a WebSocket handshake.

    Args:
        request: The handshake.
        auth_token: The HMAC key.
        public_url: The `url` of the TwiML `<Stream>`, or None to derive it from `request`.

    Raises:
        web.HTTPForbidden: The signature is missing or invalid.
    """
    signature = request.headers.get(_SIGNATURE_HEADER, "")
    urls = [public_url] if public_url else _derive_public_urls(request)
    if not any(
        is_valid_token(signature, _compute_signature(auth_token, variant, digest))
        for url in urls
        for variant in _generate_url_variants(url)
        for digest in _DIGESTS
    ):
        raise web.HTTPForbidden(
            text=f"{_SIGNATURE_HEADER} is missing or invalid. Check TWILIO_AUTH_TOKEN, and set "
            "--twilio-url if a proxy changes the host or the path.\n"
        )


def _derive_public_urls(request: web.Request) -> list[str]:
    """Return candidate URLs: Twilio uses wss even behind a TLS proxy, and a local client ws."""
    forwarded_host = request.headers.get(hdrs.X_FORWARDED_HOST, request.host).split(",")[0].strip()
    return [
        f"{scheme}://{host}{request.raw_path}"
        for scheme in ("wss", "ws")
        for host in {request.host, forwarded_host}
    ]


def _generate_url_variants(url: str) -> Iterator[str]:
    """Yield what Twilio may sign: no credentials, optional port and slash, case preserved."""
    if parts := _URL_PARTS.fullmatch(url):
        path = (parts["path"] or "").removesuffix("/")
        origin = f"{parts['scheme']}://{parts['host']}"
        for port in ("", parts["port"] or ":443"):
            for slash in ("", "/"):
                yield f"{origin}{port}{path}{slash}{parts['query'] or ''}"


def _compute_signature(auth_token: str, url: str, digest: str) -> str:
    key, message = (text.encode(errors="surrogateescape") for text in (auth_token, url))
    return base64.b64encode(hmac.digest(key, message, digest)).decode()
