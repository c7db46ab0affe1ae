"""The CPU time that an upload's process gets."""

import asyncio
import os
import subprocess
import sys
from itertools import chain, repeat
from signal import SIGCONT, SIGSTOP
from unittest.mock import Mock

import pytest

from evovox.server.job_process import throttle_process
from tests.server.support import run_async


async def record_signals(lag_states, poll_count):
    """Return each signal with the number of polls that preceded it."""
    is_lagging = Mock(side_effect=lag_states)
    signals = []
    process = Mock(send_signal=lambda signal: signals.append((is_lagging.call_count, signal)))
    throttle_task = asyncio.create_task(throttle_process(process, is_lagging))
    while is_lagging.call_count < poll_count:
        await asyncio.sleep(0.01)
    throttle_task.cancel()
    return signals


@run_async
async def test_job_is_paused_only_while_calls_lag():
    lag_states = chain([False, True, True], repeat(False))
    assert await record_signals(lag_states, 7) == [(2, SIGSTOP), (4, SIGCONT)]


@run_async
async def test_job_is_resumed_periodically_under_continuous_lag():
    signals = await record_signals(repeat(True), 6)
    assert signals[:3] == [(1, SIGSTOP), (5, SIGCONT), (6, SIGSTOP)]


@pytest.mark.slow
def test_job_priority_is_only_slightly_reduced():
    script = (
        "import os; from evovox.server import upload_job; "
        "upload_job.main('default', '{}'); print(os.nice(0))"
    )
    command = [sys.executable, "-c", script]
    output = subprocess.run(command, input=b"", capture_output=True, check=True).stdout
    assert int(output) - os.nice(0) <= 5
