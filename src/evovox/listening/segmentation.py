"""Splits speech into sentences that start and end in pauses."""

from collections import Counter
from dataclasses import replace

import numpy as np
from scipy import ndimage

from evovox.bandwidth.training.dataset import SpeechSegment

_MIN_SENTENCE_S = 2
_MAX_SENTENCE_S = 7
_FRAME_S = 0.02
_MIN_PAUSE_FRAMES = 7  # the closure of a stop is shorter
_PADDING_FRAMES = 10  # of pause at each end of a sentence
_PAUSE_BELOW_SPEECH_DB = 30
_PAUSE_ABOVE_FLOOR_DB = 6  # sets the threshold in a noisy recording


def split_into_sentences(segments: list[SpeechSegment]) -> list[SpeechSegment]:
    """Split speech at its longest pauses.

    Args:
        segments: Segments of a corpus. One that is alone in its file counts as the complete file.

    Returns:
        Sentences with 2 to 7 s of speech, and unchanged complete files of up to 7 s.
    """
    counts_by_file = Counter(segment.file for segment in segments)
    return [
        sentence
        for segment in segments
        for sentence in _split_segment(segment, is_complete_file=counts_by_file[segment.file] == 1)
    ]


def _split_segment(segment: SpeechSegment, *, is_complete_file: bool) -> list[SpeechSegment]:
    if is_complete_file and segment.duration_s <= _MAX_SENTENCE_S:
        return [segment]
    frame_size = round(_FRAME_S * segment.rate)
    frames = segment.pcm[: len(segment.pcm) // frame_size * frame_size].reshape(-1, frame_size)
    levels_db = 10 * np.log10(frames.var(axis=1) + 1)
    floor_db, speech_db = np.percentile(levels_db, [5, 95])
    is_quiet = levels_db < max(speech_db - _PAUSE_BELOW_SPEECH_DB, floor_db + _PAUSE_ABOVE_FLOOR_DB)
    pauses = [
        region
        for (region,) in ndimage.find_objects(ndimage.label(is_quiet)[0])
        if region.stop - region.start >= _MIN_PAUSE_FRAMES
    ]
    if is_complete_file:
        pauses.insert(0, slice(0, 0))

    sentences = []
    next_frame = 0
    for leading_pause in pauses:
        if leading_pause.stop < next_frame:
            continue
        candidates = [
            pause
            for pause in pauses
            if _MIN_SENTENCE_S <= (pause.start - leading_pause.stop) * _FRAME_S <= _MAX_SENTENCE_S
        ]
        if candidates:
            trailing_pause = max(candidates, key=lambda pause: pause.stop - pause.start)
            start_frame = max(leading_pause.stop - _PADDING_FRAMES, leading_pause.start)
            stop_frame = min(trailing_pause.start + _PADDING_FRAMES, trailing_pause.stop)
            sentences.append(replace(segment, pcm=frames[start_frame:stop_frame].ravel()))
            next_frame = trailing_pause.stop
    return sentences
