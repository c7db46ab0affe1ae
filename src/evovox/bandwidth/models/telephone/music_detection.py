"""Detects the end of hold music or call-progress tones, so that the runtime can reset its state.

The features hold running means of the spectrum and the pitch. After music, these describe the music
for tens of seconds, and the gain network then adds too little to the speech that follows.

The network itself separates the two: it is trained to add nothing to music and tones, so its mean
gain is about -80 dB on them, and -10 to -30 dB on speech. A counter with hysteresis follows it.
"""

from typing import Any

import numpy as np

from evovox.arrays import Floats
from evovox.bandwidth.models.telephone.pitch import PitchState
from evovox.jit.decorators import jit_inline
from evovox.jit.vector_math import exp, f32

_MUSIC_GAIN = f32(10 ** (-55 / 20))  # a lower mean gain indicates music
_SPEECH_GAIN = f32(10 ** (-35 / 20))  # a higher mean gain indicates that the music has ended
_ONSET_FRAME_COUNT = f32(60)  # at the peak level
_LOUDNESS_EXPONENT = f32(0.4)

# After very tonal music the gain stays low for seconds, so a gliding pitch and a pause also count
# towards its end. These values were fitted on training speakers, game music and synthetic tones.
_RELEASE_FRAME_COUNT = f32(3)
_MIN_PERIODICITY = f32(0.4)
_MIN_GLIDE_STEP = f32(0.01)  # octaves per frame
_MAX_GLIDE_STEP = f32(0.1)  # a larger step is a new note or a tracking error
_PAUSE_RELATIVE_LEVEL = f32(-3.8)  # 16.5 dB below the recent peak
_GLIDE_INCREMENT = f32(-0.3)
_PAUSE_INCREMENT = f32(-0.02)
_MUSIC_INCREMENT = f32(0.6)

MUSIC_STATE = np.dtype([("frame_count", f32), ("is_active", np.int32)])


@jit_inline
def update_music_state(
    music: Any, gains: Floats, pitch: PitchState, relative_level: np.float32
) -> None:
    """Count one frame for or against music.

    Args:
        music: A MUSIC_STATE record, which is updated in place.
        gains: The amplitude gain of each excitation bin in this frame.
        pitch: The pitch tracker's state for this frame.
        relative_level: The natural logarithm of the frame's power divided by the recent peak power.
    """
    gain_sum = f32(0)
    for i in range(len(gains)):
        gain_sum += gains[i]
    mean_gain = gain_sum / f32(len(gains))
    if music.is_active:
        increment = _compute_release_increment(mean_gain, pitch, relative_level)
        music.frame_count = min(music.frame_count + increment, _RELEASE_FRAME_COUNT)
        return
    # Weighted by loudness, because the gains are also low in the pauses of speech.
    weight = exp(_LOUDNESS_EXPONENT * relative_level)
    increment = weight if mean_gain < _MUSIC_GAIN else -weight
    music.frame_count = max(music.frame_count + increment, f32(0))
    music.is_active = music.frame_count >= _ONSET_FRAME_COUNT


@jit_inline
def _compute_release_increment(
    mean_gain: np.float32, pitch: PitchState, relative_level: np.float32
) -> np.float32:
    if mean_gain > _SPEECH_GAIN:
        return f32(-1)
    if (
        pitch.periodicity > _MIN_PERIODICITY
        and _MIN_GLIDE_STEP < abs(pitch.log_lag_delta) < _MAX_GLIDE_STEP
    ):
        return _GLIDE_INCREMENT
    return _PAUSE_INCREMENT if relative_level < _PAUSE_RELATIVE_LEVEL else _MUSIC_INCREMENT


@jit_inline
def has_music_ended(music: Any) -> bool:
    """Return whether speech or a pause has followed the music that `music` detected."""
    return music.is_active != 0 and music.frame_count <= 0
