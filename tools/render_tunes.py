"""Render random tunes on sampled instruments, as non-speech examples for the bandwidth detector.

python -m tools.render_tunes SOUNDFONT OUTPUT_DIRECTORY

Needs the fluidsynth program. Debian's fluid-soundfont-gm has a soundfont under the MIT licence.
"""

import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from evovox.arrays import Rng

_TUNE_COUNT = 150
_DURATION_S = 12
_TICKS_PER_S = 200  # at MIDI's default tempo of two beats per second
_NOTE_ON = 0x90
_PROGRAM_CHANGE = 0xC0
_END_OF_TRACK = b"\xff\x2f\x00"
_DRUM_CHANNEL = 9
_MELODIC_PROGRAM_COUNT = 112
_MAJOR_SCALE_SEMITONES = np.array([0, 2, 4, 5, 7, 9, 11])


def _compose_part(channel: int, beat_s: float, key: int, rng: Rng) -> Iterator[tuple[int, bytes]]:
    """Yield the tick and MIDI message of each event of a bass line, melody, chords or drums."""
    program = rng.integers(_MELODIC_PROGRAM_COUNT) * (channel != _DRUM_CHANNEL)
    yield 0, bytes([_PROGRAM_CHANGE | channel, program])
    interval_s = beat_s * rng.choice([0.5, 1, 1, 2, 4, 8])
    chord = np.array([0, 2, 4][: rng.choice([1, 1, 2, 3])])
    degree = rng.integers(14, 42)
    mean_velocity = rng.integers(40, 110)
    rest_probability = rng.uniform(0, 0.4)
    for start_s in np.arange(0, _DURATION_S, interval_s):
        if start_s and rng.random() < rest_probability:
            continue
        degree = np.clip(degree + rng.integers(-2, 3), 12, 46)
        octaves, degrees = divmod(degree + chord, len(_MAJOR_SCALE_SEMITONES))
        pitches = key + 12 * octaves + _MAJOR_SCALE_SEMITONES[degrees]
        if channel == _DRUM_CHANNEL:
            pitches = rng.integers(35, 60, len(chord))
        end_s = start_s + interval_s * rng.uniform(0.4, 1)
        for pitch in pitches:
            for time_s, velocity in ((start_s, mean_velocity + rng.integers(-15, 15)), (end_s, 0)):
                yield int(time_s * _TICKS_PER_S), bytes([_NOTE_ON | channel, pitch, velocity])


def _compose_midi_file(rng: Rng) -> bytes:
    channels = list(range(rng.choice([1, 1, 2, 3, 5])))
    if rng.random() < 0.3:
        channels.append(_DRUM_CHANNEL)
    beat_s = rng.uniform(0.2, 0.7)
    key = int(rng.integers(12))
    events = [event for channel in channels for event in _compose_part(channel, beat_s, key, rng)]
    track = b""
    previous_tick = 0
    for tick, message in [*sorted(events, key=lambda event: event[0]), (0, _END_OF_TRACK)]:
        # The delta time is a variable-length quantity, here always of two bytes.
        high_bits, low_bits = divmod(max(tick - previous_tick, 0), 128)
        track += bytes([0x80 | high_bits, low_bits]) + message
        previous_tick = tick
    header = struct.pack(">4sIHHH", b"MThd", 6, 0, 1, _TICKS_PER_S // 2)
    return header + struct.pack(">4sI", b"MTrk", len(track)) + track


def main(soundfont_path: Path, output_directory: Path) -> None:
    """Render the tunes with a soundfont, as 48 kHz WAV files in `output_directory`."""
    output_directory.mkdir(parents=True, exist_ok=True)
    options = ["-ni", "-q", "-r", "48000", "-o", "synth.dynamic-sample-loading=1", "-O", "float"]
    for index in range(_TUNE_COUNT):
        with tempfile.NamedTemporaryFile(suffix=".mid") as midi_file:
            Path(midi_file.name).write_bytes(_compose_midi_file(np.random.default_rng(index)))
            output_path = output_directory / f"{index}.wav"
            command = ["fluidsynth", *options, "-F", output_path, soundfont_path, midi_file.name]
            subprocess.run(command, check=True)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
