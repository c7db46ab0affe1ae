"""Room impulse responses: simulated by the image-source method, or measured."""

from pathlib import Path

import numpy as np
from scipy import optimize, signal

from evovox.arrays import Floats, Rng
from evovox.audio.corpus import list_audio_files
from evovox.audio.reading import read_audio, select_loudest_channel
from evovox.errors import InputError

MIN_RT60_S = 0.1
MAX_RT60_S = 3.0
_SOUND_SPEED_M_PER_S = 343.0
_REFERENCE_RT60_S = 0.5
_REFERENCE_ROOM_SIZE_M = np.array([6.5, 5.0, 3.4])
_MAX_RESPONSE_S = 4


def validate_rt60(rt60_s: float) -> None:
    """Raise `InputError` unless `rt60_s` is 0, or from `MIN_RT60_S` to `MAX_RT60_S`."""
    if rt60_s != 0 and not MIN_RT60_S <= rt60_s <= MAX_RT60_S:
        raise InputError(
            f"No room can be simulated with a reverberation time (RT60) of {rt60_s:g} s. Give "
            f"{MIN_RT60_S} to {MAX_RT60_S:g} seconds, or 0 for no reverberation."
        )


def estimate_rt60(response: Floats, rate: int) -> float:
    """Estimate the RT60 in seconds, by a fit to Schroeder's integral from -5 to -35 dB (T30).

    Args:
        response: An impulse response that starts with its direct sound.
        rate: Its sample rate in Hz.
    """
    remaining_energy = np.cumsum(response[::-1] ** 2)[::-1]
    decay_db = 10 * np.log10(remaining_energy / remaining_energy[0] + 1e-30)
    start, stop = np.searchsorted(-decay_db, [5, 35])
    indices = np.arange(start, min(max(stop, start + 2), len(decay_db)))
    return float(-60 / np.polyfit(indices / rate, decay_db[indices], 1)[0])


def simulate_room_response(rt60_s: float, rate: int, rng: Rng) -> Floats:
    """Simulate a random shoebox room by Allen and Berkley's image-source method.

    Sabine's formula mispredicts such a room's RT60 by up to 50%, so the walls' reflection
    coefficient is solved for numerically. The images do not depend on it, and are computed once.

    Args:
        rt60_s: The reverberation time. 0 gives a unit impulse.
        rate: The sample rate in Hz.
        rng: Chooses the room's size, and a source 0.5 to 2 m from the microphone.

    Returns:
        A float32 response of unit energy that starts with the direct sound.

    Raises:
        InputError: `rt60_s` is out of range.
    """
    import pyroomacoustics

    validate_rt60(rt60_s)
    if rt60_s == 0:
        return np.ones(1, np.float32)
    size_m = _REFERENCE_ROOM_SIZE_M * (rt60_s / _REFERENCE_RT60_S) ** 0.7
    size_m *= rng.uniform(0.85, 1.2, 3)
    microphone_m = size_m * rng.uniform(0.35, 0.65, 3)
    direction = rng.normal(size=3) * [1, 1, 0.2]
    source_m = microphone_m + direction / np.linalg.norm(direction) * rng.uniform(0.5, 2)
    sample_count = int(0.9 * rt60_s * rate)
    max_order = int(0.7 * rt60_s * _SOUND_SPEED_M_PER_S * np.linalg.norm(1 / size_m))
    room = pyroomacoustics.ShoeBox(size_m, fs=rate, max_order=max_order)
    room.add_source(np.clip(source_m, 0.1 * size_m, 0.9 * size_m)).add_microphone(microphone_m)
    room.image_source_model()
    distances_m = np.linalg.norm(room.sources[0].images.T - microphone_m, axis=1)
    delays = np.rint((distances_m - distances_m.min()) / _SOUND_SPEED_M_PER_S * rate).astype(int)
    is_in_range = delays < sample_count
    responses_by_order = np.bincount(
        (room.sources[0].orders * sample_count + delays)[is_in_range],
        1 / distances_m[is_in_range],
        (max_order + 1) * sample_count,
    ).reshape(-1, sample_count)
    # All reflections are positive, so their sum has a DC component.
    high_pass = signal.butter(2, 100, "highpass", fs=rate)

    def compute_response(reflection: float) -> Floats:
        order_gains = reflection ** np.arange(max_order + 1)
        return signal.lfilter(*high_pass, order_gains @ responses_by_order)

    reflection = optimize.brentq(
        lambda r: estimate_rt60(compute_response(r), rate) - rt60_s, 0.4, 0.98, xtol=1e-4
    )
    return _normalise_energy(compute_response(reflection))


def load_impulse_responses(source: Path, rate: int) -> list[Floats]:
    """Load measured responses, cut to 4 s from their direct sound and scaled to unit energy.

    Args:
        source: An audio file, or a directory of them.
        rate: The sample rate to convert to, in Hz.

    Raises:
        InputError: There is no audio file, or one is unreadable or silent.
    """
    responses = []
    for path in list_audio_files(source):
        response = select_loudest_channel(read_audio(path, rate)[0])
        if not response.any():
            raise InputError(f"{path}: the impulse response is silent")
        start = max(int(np.argmax(np.abs(response) > 0.2 * np.abs(response).max())) - 8, 0)
        responses.append(_normalise_energy(response[start : start + _MAX_RESPONSE_S * rate]))
    return responses


def _normalise_energy(response: Floats) -> Floats:
    return (response / np.linalg.norm(response)).astype(np.float32)
