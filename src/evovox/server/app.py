"""The aiohttp application: routes, middleware and the static page."""

import asyncio
from collections.abc import AsyncIterator
from importlib.resources import files

import aiohttp
from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from evovox.errors import InputError
from evovox.server.access import check_origin, check_token
from evovox.server.calls import handle_call
from evovox.server.connections import MANAGER_KEY, ConnectionManager
from evovox.server.twilio import CLIENT_SESSION_KEY, handle_twilio_call
from evovox.server.uploads import JOB_LOCK_KEY, handle_upload

_STATIC_DIRECTORY = files("evovox.server") / "static"
_TEMPLATE_DIRECTORY = files("evovox.reports") / "templates"
# URL path -> content type, and the files whose concatenation is the body.
_STATIC_ROUTES = {
    "/": ("text/html", [_STATIC_DIRECTORY / "index.html"]),
    "/page.css": (
        "text/css",
        [
            _TEMPLATE_DIRECTORY / "style.css",
            _TEMPLATE_DIRECTORY / "page.css",
            _STATIC_DIRECTORY / "page.css",
        ],
    ),
    "/page.js": (
        "text/javascript",
        [
            _TEMPLATE_DIRECTORY / "player.js",
            _STATIC_DIRECTORY / "spectrogram.js",
            _STATIC_DIRECTORY / "page.js",
        ],
    ),
}
_TWILIO_PATHS = ("/twilio", "/twilio/")
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; media-src blob:; img-src data:; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def create_app(manager: ConnectionManager) -> web.Application:
    """Create one worker's application, whose handlers share `manager`."""
    app = web.Application(middlewares=[_validate_request])
    app[MANAGER_KEY] = manager
    app[JOB_LOCK_KEY] = asyncio.Lock()
    app.cleanup_ctx.append(_open_client_session)
    app.on_response_prepare.append(_add_security_headers)
    app.add_routes(
        [
            web.get("/expand", handle_call),
            web.post("/expand", handle_upload, expect_handler=_defer_100_continue),
            *(web.get(path, handle_twilio_call) for path in _TWILIO_PATHS),
            web.get("/health", _get_health),
            web.get("/metrics", _get_metrics),
            *(web.get(path, _get_static_file) for path in _STATIC_ROUTES),
        ]
    )
    return app


@web.middleware
async def _validate_request(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Check the origin and the token, and convert a handler's `InputError` to status 400."""
    token = request.app[MANAGER_KEY].config.token
    if request.path != "/health":
        check_origin(request, token)
        if request.path not in _TWILIO_PATHS:  # Twilio sends the token in its start message
            check_token(request, token)
    try:
        return await handler(request)
    except InputError as error:
        raise web.HTTPBadRequest(text=f"{error}\n") from None


async def _defer_100_continue(request: web.Request) -> None:
    """Send nothing: `handle_upload` sends `100 Continue` once it has validated the request."""


async def _add_security_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_SECURITY_HEADERS)


async def _open_client_session(app: web.Application) -> AsyncIterator[None]:
    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(
        connector=connector, cookie_jar=aiohttp.DummyCookieJar()
    ) as app[CLIENT_SESSION_KEY]:
        yield


async def _get_health(request: web.Request) -> web.Response:
    if request.app[MANAGER_KEY].is_draining:
        return web.json_response({"status": "stopping"}, status=503)
    return web.json_response({"status": "ok"})


async def _get_metrics(request: web.Request) -> web.Response:
    body = generate_latest(request.app[MANAGER_KEY].server_metrics)
    return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})


async def _get_static_file(request: web.Request) -> web.Response:
    content_type, paths = _STATIC_ROUTES[request.path]
    text = "".join(path.read_text("utf-8") for path in paths)
    return web.Response(text=text, content_type=content_type)
