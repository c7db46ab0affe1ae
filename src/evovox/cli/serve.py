"""The `evovox serve` command."""

import os
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from evovox.cli import options
from evovox.cli.compilation import preload_kernels
from evovox.cli.terminal import print_message
from evovox.errors import InputError, require_extra

_make_limit_option = partial(typer.Option, rich_help_panel="Limits")
_make_access_option = partial(typer.Option, rich_help_panel="Remote access")


def serve(
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Any address but loopback requires a token.")
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="0 selects a free port.")
    ] = 8080,
    model: options.ModelOption = "default",
    worker_count: Annotated[
        int,
        typer.Option(
            "--workers", min=1, max=256, metavar="N", help="The number of worker processes."
        ),
    ] = 1,
    forward_to: Annotated[
        str | None,
        typer.Option(metavar="URL", help="The WebSocket to which /twilio forwards its calls."),
    ] = None,
    twilio_auth_token: Annotated[
        str | None,
        _make_access_option(
            envvar="TWILIO_AUTH_TOKEN",
            metavar="SECRET",
            help="Makes /twilio validate X-Twilio-Signature. Prefer the environment variable.",
        ),
    ] = None,
    twilio_url: Annotated[
        str | None,
        _make_access_option(
            metavar="URL",
            help="The stream URL that Twilio signs.",
            show_default="derived from the request",
        ),
    ] = None,
    token: Annotated[
        str | None,
        _make_access_option(
            envvar="EVOVOX_TOKEN",
            metavar="SECRET",
            help="The token that clients must send. Prefer the environment variable: other users "
            "can read a command line.",
        ),
    ] = None,
    tls_cert: Annotated[
        Path | None, _make_access_option(exists=True, dir_okay=False, help="A PEM certificate.")
    ] = None,
    tls_key: Annotated[
        Path | None, _make_access_option(exists=True, dir_okay=False, help="A PEM private key.")
    ] = None,
    max_calls: Annotated[
        int,
        _make_limit_option(min=1, max=100_000, metavar="N", help="Concurrent calls per worker."),
    ] = 500,
    max_upload_mb: Annotated[
        int,
        _make_limit_option(
            "--max-upload", min=1, metavar="MB", help="The size of one uploaded file."
        ),
    ] = 4000,
    idle_timeout_s: Annotated[
        float,
        _make_limit_option(
            "--idle-timeout",
            min=0.1,
            metavar="SECONDS",
            help="Ends a call or an upload that has stalled.",
        ),
    ] = 300,
    drain_timeout_s: Annotated[
        float,
        _make_limit_option(
            "--drain-timeout",
            min=0,
            metavar="SECONDS",
            help="How long calls may continue after SIGTERM.",
        ),
    ] = 600,
) -> None:
    """Expand live calls over WebSocket, including Twilio's, and files over HTTP or in a browser."""
    if os.name != "posix":
        raise InputError("The server needs Linux or macOS. On Windows, use WSL or the Dockerfile.")
    with require_extra("serve"):
        from evovox.server.config import ServerConfig
        from evovox.server.supervisor import run_server

    config = ServerConfig(
        host=host,
        port=port,
        model=model,
        worker_count=worker_count,
        max_calls_per_worker=max_calls,
        max_upload_mb=max_upload_mb,
        idle_timeout_s=idle_timeout_s,
        drain_timeout_s=drain_timeout_s,
        token=token,
        forward_to=forward_to,
        twilio_auth_token=twilio_auth_token,
        twilio_url=twilio_url,
        tls_cert_path=tls_cert,
        tls_key_path=tls_key,
    )
    preload_kernels(model)
    run_server(config, print_message)
