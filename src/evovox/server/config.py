"""The server's configuration and its fixed limits."""

import ipaddress
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from evovox.errors import InputError

MAX_MESSAGE_BYTES = 1 << 20
MAX_UPLOADS_PER_WORKER = 16  # concurrent uploads, of which one is expanded at a time


@dataclass(frozen=True)
class ServerConfig:
    """The validated options of `evovox serve`. Its repr and its errors omit secrets and URLs.

    Attributes:
        host: The address to bind. Any address other than loopback requires `token`.
        port: The TCP port, or 0 for any free port.
        model: The name of a shipped model, or the path of a model file.
        worker_count: The number of worker processes.
        max_calls_per_worker: Multiplied by `worker_count`, the limit on concurrent calls.
        max_upload_mb: The size limit of one upload, in units of 1,000,000 bytes.
        idle_timeout_s: The time without traffic after which a call or an upload is closed.
        drain_timeout_s: The time for which calls may continue after SIGTERM.
        token: The secret that clients must present, or None for no authentication.
        forward_to: The WebSocket URL to which `/twilio` relays, or None to disable that route.
        twilio_auth_token: The key of `X-Twilio-Signature`, or None to skip its validation.
        twilio_url: The URL that Twilio signs, or None to derive it from each request.
        tls_cert_path: A PEM certificate chain, or None for plain HTTP.
        tls_key_path: Its PEM private key, or None if the certificate file contains it.

    Raises:
        InputError: An option is invalid, or requires another one that is missing.
    """

    host: str
    port: int
    model: str
    worker_count: int
    max_calls_per_worker: int
    max_upload_mb: int
    idle_timeout_s: float
    drain_timeout_s: float
    token: str | None = field(default=None, repr=False)
    forward_to: str | None = field(default=None, repr=False)
    twilio_auth_token: str | None = field(default=None, repr=False)
    twilio_url: str | None = field(default=None, repr=False)
    tls_cert_path: Path | None = None
    tls_key_path: Path | None = None

    def __post_init__(self) -> None:
        if self.token is not None and not self.token.strip():
            raise InputError("The token is empty. Set EVOVOX_TOKEN or --token to a secret.")
        if not self.token and not is_loopback(self.host):
            raise InputError(
                f"--host '{self.host}' is not a loopback address, so the server requires a token. "
                "Set the environment variable EVOVOX_TOKEN, or --token, to a secret."
            )
        if self.forward_to is not None and not _is_websocket_url(self.forward_to):
            raise InputError("--forward-to must be a URL that starts with ws:// or wss://.")
        if self.twilio_auth_token is not None and not self.twilio_auth_token.strip():
            raise InputError("The Twilio auth token is empty. Set TWILIO_AUTH_TOKEN, or unset it.")
        if self.twilio_url is not None and not _is_websocket_url(self.twilio_url):
            raise InputError("--twilio-url must be the stream's URL, which starts with wss://.")
        if self.twilio_url and not self.twilio_auth_token:
            raise InputError("--twilio-url requires the environment variable TWILIO_AUTH_TOKEN.")
        if self.tls_key_path and not self.tls_cert_path:
            raise InputError("--tls-key requires --tls-cert.")
        self.create_ssl_context()

    @property
    def max_call_count(self) -> int:
        """The limit on concurrent calls, across all workers."""
        return self.max_calls_per_worker * self.worker_count

    def create_ssl_context(self) -> ssl.SSLContext | None:
        """Load the certificate and its key, or return None if TLS is not configured.

        Raises:
            InputError: The files are not a matching, unencrypted PEM pair.
        """
        if not self.tls_cert_path:
            return None
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            context.load_cert_chain(self.tls_cert_path, self.tls_key_path, password="")
        except ssl.SSLError:
            raise InputError(
                f"{self.tls_cert_path}: --tls-cert and --tls-key must be a certificate and its "
                "private key, in PEM format and without a password."
            ) from None
        return context


def is_loopback(host: str) -> bool:
    """Return whether `host` is "localhost" or a loopback IP address. No name is resolved."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _is_websocket_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("ws", "wss") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
