"""The bandwidth detector on simulated shows: a fullband host, a band-limited guest, the host."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

import evovox
from benchmarks.harness import (
    BenchmarkContext,
    print_table,
    read_concatenated,
    run_benchmarks,
)
from evovox.arrays import Floats, Rng
from evovox.audio.writing import write_audio
from evovox.augmentation.channels import get_channel_model
from evovox.augmentation.mixing import mix_at_snr, sample_excerpt, scale_to_rms
from evovox.dsp.resampling import resample

_RATE = 48000
_TURN_S = 4
_TURN_SAMPLES = _TURN_S * _RATE
_SPEECH_RMS = 0.05
_BOUNDARY_TOLERANCE_S = 0.3  # of the host, on each side of the guest


def _generate_pink_noise(sample_count: int, rng: Rng) -> Floats:
    spectrum = np.fft.rfft(rng.standard_normal(sample_count))
    frequencies_hz = np.maximum(np.fft.rfftfreq(sample_count, 1 / _RATE), 50)
    return np.fft.irfft(spectrum / np.sqrt(frequencies_hz), sample_count)


def _compute_expanded_fractions(path: Path) -> tuple[float, float]:
    """Return the fractions of the guest's and of the host's time that `expand_file` expands."""
    times_s = np.arange(0, 3 * _TURN_S, 0.01)
    is_expanded = np.zeros(len(times_s), bool)
    for segment in evovox.expand_file(path, path.with_name("out.wav"), overwrite=True).stretches:
        is_expanded |= (segment.start_s <= times_s) & (times_s < segment.end_s)
    distance_s = np.abs(times_s - 1.5 * _TURN_S) - _TURN_S / 2  # negative within the guest's turn
    is_host = distance_s > _BOUNDARY_TOLERANCE_S
    return is_expanded[distance_s < 0].mean(), is_expanded[is_host].mean()


def measure_shows(context: BenchmarkContext) -> None:
    """Print how much of the guest and of the host is expanded, for each channel and background."""
    turns = [
        scale_to_rms(np.resize(read_concatenated(directory, _RATE), _TURN_SAMPLES), _SPEECH_RMS)
        for directory in sorted((context.data_directory / "speech/dev48").iterdir())
    ]
    music = read_concatenated(context.data_directory / "beds", _RATE)
    backgrounds: dict[str, Callable[[int, Rng], Floats]] = {
        "Pink noise": _generate_pink_noise,
        "Music": lambda sample_count, rng: sample_excerpt(music, sample_count, rng),
    }

    def score_condition(
        channel_name: str, background_name: str, snr_db: int, suffix: str
    ) -> list[str]:
        rng = np.random.default_rng(0)
        channel_model = get_channel_model(channel_name)
        path = context.scratch_directory / f"show{suffix}"
        fractions = []
        for host, guest in zip(turns, turns[1:] + turns[:1], strict=True):
            guest = resample(channel_model(guest, _RATE), channel_model.rate, _RATE)
            show = np.concatenate([host, np.resize(guest, _TURN_SAMPLES), host])
            if background_name:
                background = scale_to_rms(backgrounds[background_name](len(show), rng), 1)
                show = mix_at_snr(show, background, snr_db, _SPEECH_RMS)
            write_audio(path, show, _RATE)
            fractions.append(_compute_expanded_fractions(path))
        guest_pct, host_pct = 100 * np.mean(fractions, axis=0)
        label = f"{background_name} at -{snr_db} dB" if background_name else "None"
        return [f"`{channel_name}`", label, suffix[1:], f"{guest_pct:.1f}", f"{host_pct:.1f}"]

    conditions = [
        ("g711", "", 0, ".wav"),
        ("g711", "Pink noise", 30, ".wav"),
        ("g711", "Music", 20, ".wav"),
        ("g711", "Music", 30, ".mp3"),
        ("lowpass-5000", "Pink noise", 40, ".wav"),
        ("opus-wb", "Music", 30, ".wav"),
    ]
    print_table(
        ["Guest's channel", "Background", "Format", "Guest expanded, %", "Host expanded, %"],
        (score_condition(*condition) for condition in conditions),
    )


if __name__ == "__main__":
    run_benchmarks(measure_shows)
