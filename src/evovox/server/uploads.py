"""`POST /expand`: receives an audio file, and responds with the expanded file."""

import asyncio
import mimetypes
import os
import tempfile
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import IO
from urllib.parse import quote

import msgspec
from aiohttp import BodyPartReader, hdrs, web

from evovox.audio.formats import RawFormat
from evovox.audio.output_formats import get_output_format
from evovox.bandwidth.channel import validate_cutoff, validate_output_rate, validate_strength
from evovox.errors import InputError
from evovox.server.config import MAX_UPLOADS_PER_WORKER, ServerConfig
from evovox.server.connections import MANAGER_KEY, SHUTDOWN_REASON
from evovox.server.job_process import run_job
from evovox.server.queries import MAX_FILENAME_LENGTH, UploadQuery, UploadResult, parse_query
from evovox.server.result_header import format_result_header

JOB_LOCK_KEY = web.AppKey("job_lock", asyncio.Lock)  # a worker expands one file at a time
_CHUNK_BYTES = 1 << 17
_BYTES_PER_MB = 1_000_000


async def handle_upload(request: web.Request) -> web.StreamResponse:
    """Expand the body of `request`, or the first field of its multipart form.

    Returns:
        The expanded file with an `Evovox-Result` header, or only JSON if the query requests that.

    Raises:
        InputError: The query, the body or the audio is invalid.
        web.HTTPException: The body stalled (408) or is too large (413), the job crashed (500), or
            the server is draining or full (503).
    """
    manager = request.app[MANAGER_KEY]
    query = _validate_upload(request)
    if request.transport and request.headers.get(hdrs.EXPECT, "").lower() == "100-continue":
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    manager.upload_count += 1
    input_file, output_file = tempfile.TemporaryFile(), tempfile.TemporaryFile()  # noqa: SIM115
    try:
        query = await _receive_file(request, query, input_file)
        async with request.app[JOB_LOCK_KEY]:
            result = await run_job(manager, query, input_file, output_file)
        manager.worker_metrics.files += 1
        manager.worker_metrics.file_seconds += result.seconds
        if query.result_only:
            return web.json_response(msgspec.to_builtins(result))
        return await _send_file(request, query, result, output_file)
    finally:
        manager.upload_count -= 1
        # Deallocating a large file would block the event loop for longer than a packet interval.
        for file in (input_file, output_file):
            asyncio.get_running_loop().run_in_executor(None, file.close)


def _validate_upload(request: web.Request) -> UploadQuery:
    """Perform every check that does not require the body, and return the parsed query."""
    manager = request.app[MANAGER_KEY]
    query = parse_query(request.query, UploadQuery)
    validate_strength(query.strength)
    validate_output_rate(query.output_rate)
    validate_cutoff(query.cutoff, manager.model)
    RawFormat(query.encoding, query.rate, query.channels)
    get_output_format(Path(query.output_name))
    _check_size(request.content_length or 0, manager.config)
    if manager.is_draining:
        raise web.HTTPServiceUnavailable(text=f"{SHUTDOWN_REASON}\n")
    if manager.upload_count >= MAX_UPLOADS_PER_WORKER:
        raise web.HTTPServiceUnavailable(
            text=f"The server is at its limit of {MAX_UPLOADS_PER_WORKER} concurrent uploads.\n"
        )
    return query


def _check_size(byte_count: int, config: ServerConfig) -> None:
    max_bytes = config.max_upload_mb * _BYTES_PER_MB
    if byte_count > max_bytes:
        raise web.HTTPRequestEntityTooLarge(
            max_bytes,
            byte_count,
            text=f"The file exceeds the limit of {config.max_upload_mb} MB (--max-upload).\n",
        )


async def _receive_file(request: web.Request, query: UploadQuery, file: IO[bytes]) -> UploadQuery:
    """Write the upload to `file`. Return `query`, with a form's file name as its default `name`."""
    config = request.app[MANAGER_KEY].config
    read_chunk: Callable[[int], Awaitable[bytes]] = request.content.read
    try:
        async with asyncio.timeout(config.idle_timeout_s) as idle_timeout:
            if request.content_type == "multipart/form-data":
                part = await _open_file_part(request)
                read_chunk = part.read_chunk
                if "name" not in request.query and part.filename:
                    name = part.filename.encode(errors="replace").decode()[-MAX_FILENAME_LENGTH:]
                    query = msgspec.structs.replace(query, name=name)
            byte_count = 0
            while chunk := await read_chunk(_CHUNK_BYTES):
                byte_count += len(chunk)
                _check_size(byte_count, config)
                await asyncio.to_thread(file.write, chunk)
                idle_timeout.reschedule(asyncio.get_running_loop().time() + config.idle_timeout_s)
    except TimeoutError:
        raise web.HTTPRequestTimeout(
            text=f"No data was received for {config.idle_timeout_s:g} s (--idle-timeout).\n"
        ) from None
    except InputError:
        raise
    except (ValueError, AssertionError, web.RequestPayloadError):
        raise InputError("The request body is malformed.") from None
    file.flush()
    return query


async def _open_file_part(request: web.Request) -> BodyPartReader:
    part = await (await request.multipart()).next()
    if not isinstance(part, BodyPartReader) or part.filename is None:
        raise InputError("A form's first field must be the file. Pass options in the URL's query.")
    return part


async def _send_file(
    request: web.Request, query: UploadQuery, result: UploadResult, file: IO[bytes]
) -> web.StreamResponse:
    response = web.StreamResponse(
        headers={
            hdrs.CONTENT_DISPOSITION: f"attachment; filename*=UTF-8''{quote(query.output_name)}",
            "Evovox-Result": format_result_header(result, query),
        }
    )
    content_type = mimetypes.guess_type(f"a.{query.format}")[0] or "application/octet-stream"
    response.content_type = content_type.replace("/x-wav", "/wav")
    response.content_length = file.seek(0, os.SEEK_END)
    file.seek(0)
    await response.prepare(request)
    try:
        while chunk := await asyncio.to_thread(file.read, _CHUNK_BYTES):
            async with asyncio.timeout(request.app[MANAGER_KEY].config.idle_timeout_s):
                await response.write(chunk)
    except (TimeoutError, ConnectionError):
        if request.transport:
            request.transport.abort()
    return response
