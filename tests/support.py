"""Paths, signal measurements and command runners that many tests share."""

import io
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
import pytest

from evovox.audio.reading import read_audio
from evovox.dsp.stft import compute_band_power
from evovox.runs import run

ROOT_DIRECTORY = Path(__file__).parent.parent
DATA_DIRECTORY = ROOT_DIRECTORY / "tests" / "data"
SPEECH_DIRECTORY = DATA_DIRECTORY / "speech"
SAMPLE_CALL_PATH = ROOT_DIRECTORY / "samples" / "call.wav"
EVOVOX_COMMAND = [sys.executable, "-m", "evovox"]


def read_mono(path, rate=None):
    return read_audio(path, rate)[0][:, 0]


def compute_band_energy(samples, rate, low_hz, high_hz):
    spectrum = np.abs(np.fft.rfft(samples * np.hanning(len(samples)) ** 0.25)) ** 2
    return compute_band_power(spectrum, rate, low_hz, high_hz) + 1e-30


def to_decibels(power_ratio):
    return 10 * np.log10(power_ratio)


def compute_snr_db(expected, actual):
    error_energy = np.sum((actual - expected) ** 2) + 1e-30
    return to_decibels(np.sum(np.square(expected, dtype=float)) / error_energy)


def compute_high_band_ratio_db(samples, rate):
    """Return the energy from 5.2 to 7.5 kHz, relative to the telephone band's."""
    high_band_energy = compute_band_energy(samples, rate, 5200, 7500)
    return to_decibels(high_band_energy / compute_band_energy(samples, rate, 450, 3150))


def run_cli(*arguments, status=0):
    """Run the command in this process, and assert its exit status."""
    from evovox.cli import run_command

    arguments = list(map(str, arguments))
    with redirect_stdout(io.StringIO()) as stdout, redirect_stderr(io.StringIO()) as stderr:
        actual_status = run_command(arguments)
    result = subprocess.CompletedProcess(
        arguments, actual_status, stdout.getvalue(), stderr.getvalue()
    )
    return _check_result(result, status)


def run_cli_subprocess(*arguments, status=0, **subprocess_options):
    """Run the command in a new process, and assert its exit status."""
    command = [*EVOVOX_COMMAND, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, **subprocess_options)
    return _check_result(result, status)


def _check_result(result, expected_status):
    assert "Traceback" not in result.stderr, result.stderr
    assert result.returncode == expected_status, result.stderr
    return result


def wait_until(condition, timeout_s=120):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, f"the condition was still false after {timeout_s} s"
        time.sleep(0.02)


def wait_for_download(directory):
    """Return the single file that a browser saves. Firefox sends Playwright no download events."""

    def is_complete():
        paths = list(directory.iterdir())
        is_partial = any(path.suffix in (".crdownload", ".part") for path in paths)
        return len(paths) == 1 and not is_partial and paths[0].stat().st_size

    wait_until(is_complete, timeout_s=30)
    return next(directory.iterdir())


def kill_command_when(condition, *arguments, signal_number=signal.SIGKILL):
    """Start the command, signal it once `condition` holds, and return its stderr and status."""
    with subprocess.Popen(
        [*EVOVOX_COMMAND, *map(str, arguments)],
        stderr=subprocess.PIPE,
        text=True,
        # A shell's background job ignores SIGINT, and its children would inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        wait_until(lambda: condition() or process.poll() is not None)
        assert process.poll() is None, process.stderr.read()
        os.kill(process.pid, signal_number)
        return process.communicate()[1], process.returncode


def get_command_without_modules(*module_names):
    """Return a command line that runs evovox as if those modules were not installed."""
    hide_modules = f"import sys; sys.modules.update(dict.fromkeys({module_names}))"
    return [sys.executable, "-c", f"{hide_modules}; from evovox.cli import main; main()"]


@contextmanager
def interrupt_after_checkpoint(monkeypatch):
    """Raise KeyboardInterrupt in the block's run, just after its first checkpoint."""
    save_checkpoint = run.Run._save

    def save_and_interrupt(*arguments):
        save_checkpoint(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(run, "_CHECKPOINT_INTERVAL_S", 0)
        patch.setattr(run.Run, "_save", save_and_interrupt)
        yield
