"""Acoustic environments after Spalanzani's EVERA: a noise, a reverberation time and an SNR."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from evovox.arrays import Floats, Rng
from evovox.augmentation.mixing import Scene
from evovox.augmentation.noise import NOISE_GENERATORS, load_noise_recordings
from evovox.augmentation.reverberation import (
    load_impulse_responses,
    simulate_room_response,
    validate_rt60,
)
from evovox.config import Settings
from evovox.dsp.stft import compute_rms
from evovox.errors import InputError, make_unknown_name_error

_MIN_SNR_DB = -30
_MAX_SNR_DB = 100
_SPLIT_POINTS = (0.6, 0.8)  # fractions of a recording at which validation and test begin
_MIN_SPLITTABLE_S = 3  # a shorter recording is taken as one event, such as a door slam
_HELD_OUT_FILE_FRACTION = 0.2  # for validation, and again for the test
_GENERATED_NOISE_S = 5
_GENERATED_NOISE_COUNTS = (8, 3, 3)  # by split
_SIMULATED_ROOM_COUNTS = (6, 2, 2)


class SceneSplits(NamedTuple):
    """One scene per dataset split.

    The test scene shares no room and no noise with the others, except what
    `Environment.list_shared_sources` reports.
    """

    training: Scene
    validation: Scene
    test: Scene


class Environment(Settings, frozen=True):
    """The settings of an acoustic environment. Invalid values raise `InputError`.

    Attributes:
        noise: A recording, a directory of recordings, or else a key of `NOISE_GENERATORS`.
        rt60_s: The reverberation time of simulated rooms: 0.1 to 3, or 0 for no reverberation.
        snr_db: From -30 to 100.
        responses: A measured impulse response or a directory of them, instead of `rt60_s`.
    """

    noise: str
    rt60_s: float = 0.0
    snr_db: float = 10.0
    responses: str | None = None

    def __post_init__(self) -> None:
        validate_rt60(self.rt60_s)
        if not _MIN_SNR_DB <= self.snr_db <= _MAX_SNR_DB:
            raise InputError(
                f"The SNR must be {_MIN_SNR_DB} to {_MAX_SNR_DB} dB, not {self.snr_db:g}."
            )
        if self.responses and self.rt60_s:
            raise InputError("Give a reverberation time or measured responses, not both.")

    def __str__(self) -> str:
        room = "measured room" if self.responses else f"{self.rt60_s:g} s"
        return f"{Path(self.noise).name}, {room}, {self.snr_db:g} dB"

    def load_recordings(self, rate: int) -> tuple[list[Floats], list[Floats]]:
        """Load the noises and the impulse responses that are files, at `rate` Hz.

        Raises:
            InputError: `noise` is unknown, or a file is missing, unreadable or silent.
        """
        path = Path(self.noise)
        if path.exists() or path.stem != self.noise:
            noises = load_noise_recordings(path, rate)
        elif self.noise in NOISE_GENERATORS:
            noises = []
        else:
            raise make_unknown_name_error("noise", self.noise, NOISE_GENERATORS)
        return noises, load_impulse_responses(Path(self.responses), rate) if self.responses else []

    def build_scenes(self, rate: int, rng: Rng) -> SceneSplits:
        """Split the recordings at `rate` Hz, and generate with `rng` what is not recorded."""
        recorded_noises, measured_responses = self.load_recordings(rate)
        scenes = []
        for split_index in range(len(SceneSplits._fields)):
            noises = _select_noises(split_index, recorded_noises, rate) or [
                NOISE_GENERATORS[self.noise](rng, _GENERATED_NOISE_S * rate, rate)
                for _ in range(_GENERATED_NOISE_COUNTS[split_index])
            ]
            noises = [(x / max(compute_rms(x), 1e-3)).astype(np.float32) for x in noises]
            responses = _select_whole_recordings(split_index, measured_responses) or [
                simulate_room_response(self.rt60_s, rate, rng)
                for _ in range(_SIMULATED_ROOM_COUNTS[split_index])
            ]
            scenes.append(Scene(responses, noises, (self.snr_db, self.snr_db)))
        return SceneSplits(*scenes)

    def list_shared_sources(self, rate: int) -> list[str]:
        """Name the recordings that cannot be split, so that the test shares them with training."""
        noises, responses = self.load_recordings(rate)
        names = []
        if len(noises) == 1 and not _is_splittable(noises[0], rate):
            names.append(f"the noise {Path(self.noise).name}")
        if len(responses) == 1:
            names.append(f"the room {Path(self.responses or '').name}")
        return names


def _is_splittable(noise: Floats, rate: int) -> bool:
    return len(noise) >= _MIN_SPLITTABLE_S * rate


def _select_noises(split_index: int, noises: list[Floats], rate: int) -> list[Floats]:
    """Return the split's segment of each long recording, and its subset of the short ones."""
    events = [noise for noise in noises if not _is_splittable(noise, rate)]
    segments = [
        np.split(noise, [int(fraction * len(noise)) for fraction in _SPLIT_POINTS])[split_index]
        for noise in noises
        if _is_splittable(noise, rate)
    ]
    if segments and len(events) == 1 and split_index > 0:
        return segments  # only training gets the single event
    return segments + _select_whole_recordings(split_index, events)


def _select_whole_recordings(split_index: int, recordings: list[Floats]) -> list[Floats]:
    """Hold out evenly spaced recordings. Of two, validation gets training's; of one, all get it."""
    if len(recordings) < len(SceneSplits._fields):
        return recordings[-1:] if SceneSplits._fields[split_index] == "test" else recordings[:1]
    held_out_count = 2 * max(round(_HELD_OUT_FILE_FRACTION * len(recordings)), 1)
    positions = np.linspace(len(recordings) - 1, 0, held_out_count, endpoint=False)
    split_indices = np.zeros(len(recordings), int)
    split_indices[positions.round().astype(int)] = np.resize([1, 2], held_out_count)
    return [recordings[index] for index in np.flatnonzero(split_indices == split_index)]
