"""Runs an upload's process, and pauses it while live calls lag."""

import asyncio
import signal
import subprocess
import sys
from collections.abc import Callable
from typing import IO

import msgspec
from aiohttp import web

from evovox.errors import InputError
from evovox.server.connections import MONITOR_INTERVAL_S, ConnectionManager
from evovox.server.queries import UploadQuery, UploadResult

_MAX_PAUSED_INTERVAL_COUNT = 4  # so a job runs for at least one interval in five


async def run_job(
    manager: ConnectionManager, query: UploadQuery, input_file: IO[bytes], output_file: IO[bytes]
) -> UploadResult:
    """Expand an upload in a subprocess, which is killed on cancellation.

    Args:
        manager: Provides the model, and the lag of all workers.
        query: The upload's options.
        input_file: The uploaded audio.
        output_file: An empty file that receives the expanded audio.

    Raises:
        InputError: The file cannot be expanded with the options in `query`.
        web.HTTPInternalServerError: The process crashed.
    """
    arguments = [manager.config.model, msgspec.json.encode(query).decode()]
    # `Popen` avoids the full fork of this process that uvloop's subprocess API performs.
    job = subprocess.Popen(
        [sys.executable, "-Pm", "evovox.server.upload_job", *arguments],
        stdin=input_file,
        stdout=output_file,
        stderr=subprocess.PIPE,
        process_group=0,  # so that Ctrl-C in the terminal does not reach it
    )
    throttle_task = asyncio.create_task(
        throttle_process(job, lambda: manager.server_metrics.sum_field("is_lagging") > 0)
    )
    try:
        _, stderr = await asyncio.to_thread(job.communicate)
    finally:
        throttle_task.cancel()
        job.kill()  # if the client has disconnected
    if job.returncode:
        raise web.HTTPInternalServerError(text="The file could not be expanded.\n")
    result = msgspec.json.decode(stderr.splitlines()[-1], type=UploadResult)
    if result.error:
        raise InputError(result.error)
    return result


async def throttle_process(
    process: subprocess.Popen[bytes], is_lagging: Callable[[], bool]
) -> None:
    """Pause `process` for a bounded time whenever `is_lagging()` is true, until cancelled.

    A low scheduling priority cannot do this: it yields to every other program as well as to calls.
    """
    while True:
        await asyncio.sleep(MONITOR_INTERVAL_S)
        if is_lagging():
            process.send_signal(signal.SIGSTOP)
            for _ in range(_MAX_PAUSED_INTERVAL_COUNT):
                await asyncio.sleep(MONITOR_INTERVAL_S)
                if not is_lagging():
                    break
            process.send_signal(signal.SIGCONT)
