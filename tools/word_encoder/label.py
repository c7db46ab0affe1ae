"""Label speech with discrete units from Whisper's encoder, as targets for `train`.

    python -m tools.word_encoder.label SPEECH LABELLED.npz

A unit is a cluster of one layer's hidden states. No transcript is needed, so any language works.
"""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from rich.progress import track
from torch.ao.quantization import quantize_dynamic
from torch.nn.functional import gelu, normalize
from transformers import WhisperFeatureExtractor, WhisperModel

from evovox.arrays import Array, Floats
from evovox.audio.corpus import list_audio_files
from evovox.audio.reading import read_audio, select_loudest_channel
from evovox.dsp.rates import WIDEBAND_RATE

_FRAME_SAMPLES = 320  # Whisper's 20 ms
_CLUSTER_COUNT = 511  # per layer; unit 0 is a pause
_WHISPER_LAYERS = (4, 5, 6)
_MAX_SEGMENT_FRAMES = 500
_MIN_SEGMENT_FRAMES = 10
_MARGIN_FRAMES = 12  # of silence around a segment
_SPEECH_RANGE_DB = 35  # below the loudest frame
_MIN_PAUSE_FRAMES = 7  # a shorter gap is a stop consonant
_PRIOR_FRAMES = 50  # shrinks a mean: that of a short segment describes its word, not its speaker
_BATCH_SIZE = 4
_MAX_CLUSTERED_FRAMES = 150_000
_K_MEANS_ITERATIONS = 15
_CHUNK_FRAMES = 50_000

# Maps segments to each layer's (segments, frames, features) hidden states.
_Teacher = Callable[[list[Floats]], list[torch.Tensor]]


def _detect_speech_frames(segment: Floats) -> Array:
    powers = segment.reshape(-1, _FRAME_SAMPLES).var(axis=1, dtype=np.float32)
    noise_threshold = min(3 * np.percentile(powers, 10), powers.max() / 100)
    is_loud = powers > max(powers.max() * 10 ** (-_SPEECH_RANGE_DB / 10), noise_threshold)
    return np.convolve(is_loud, np.ones(_MIN_PAUSE_FRAMES), "same") > 0


def _read_segments(path: Path) -> list[Floats]:
    """Read segments of complete frames at unit power, with long silence trimmed from their ends."""
    samples = select_loudest_channel(read_audio(path, WIDEBAND_RATE)[0])
    frames = samples[: len(samples) // _FRAME_SAMPLES * _FRAME_SAMPLES].reshape(-1, _FRAME_SAMPLES)
    segments = []
    for chunk in np.array_split(frames, len(frames) // _MAX_SEGMENT_FRAMES + 1):
        if len(chunk) >= _MIN_SEGMENT_FRAMES and chunk.std() > 1e-4:
            first, last = np.flatnonzero(_detect_speech_frames(chunk))[[0, -1]]
            segment = chunk[max(first - _MARGIN_FRAMES, 0) : last + _MARGIN_FRAMES].ravel()
            segments.append(((segment - segment.mean()) / segment.std()).astype(np.float16))
    return segments


def _load_whisper(model_name: str) -> _Teacher:
    """Load an encoder that omits the padding to 30 s of Whisper's own forward pass."""
    encoder = WhisperModel.from_pretrained(model_name).encoder.eval()
    encoder = quantize_dynamic(encoder, {torch.nn.Linear})
    extract_features = WhisperFeatureExtractor()

    def compute_states(segments: list[Floats]) -> list[torch.Tensor]:
        x = extract_features(
            [0.05 * segment.astype(np.float32) for segment in segments],
            sampling_rate=WIDEBAND_RATE,
            return_tensors="pt",
            max_length=max(map(len, segments)) + _MARGIN_FRAMES * _FRAME_SAMPLES,
        ).input_features
        x = gelu(encoder.conv2(gelu(encoder.conv1(x)))).transpose(1, 2)
        states = [x + encoder.embed_positions.weight[: x.shape[1]]]
        for layer in encoder.layers:
            states.append(layer(states[-1], None))
        return [states[index] for index in _WHISPER_LAYERS]

    return compute_states


def _compute_speech_states(
    teacher: _Teacher, segments: list[Floats], speech_masks: list[Array]
) -> Iterator[torch.Tensor]:
    """Return each layer's states at speech frames, minus each segment's (speaker's) mean."""
    segment_states = []
    for start in track(range(0, len(segments), _BATCH_SIZE), "Encoding"):
        batch = torch.stack(teacher(segments[start : start + _BATCH_SIZE]), dim=2)
        for states, mask in zip(batch, speech_masks[start : start + _BATCH_SIZE], strict=False):
            segment_states.append(states[torch.from_numpy(np.flatnonzero(mask))].bfloat16())
    global_mean = sum(x.float().sum(0) for x in segment_states) / sum(map(len, segment_states))
    for states in segment_states:
        total = states.float().sum(0) + _PRIOR_FRAMES * global_mean
        states -= total / (len(states) + _PRIOR_FRAMES)
    return (torch.cat([x[:, i] for x in segment_states]) for i in range(len(_WHISPER_LAYERS)))


def _cluster_states(states: torch.Tensor, positions: torch.Tensor) -> Array:
    """Assign units by spherical k-means, after removing each position's mean (its embedding)."""
    chunks = list(zip(states.split(_CHUNK_FRAMES), positions.split(_CHUNK_FRAMES), strict=True))
    sums = torch.zeros(_MAX_SEGMENT_FRAMES, states.shape[1])
    for chunk_states, chunk_positions in chunks:
        sums.index_add_(0, chunk_positions, chunk_states.float())
    means = sums / (positions.bincount(minlength=_MAX_SEGMENT_FRAMES)[:, None] + _PRIOR_FRAMES)
    indices = torch.randperm(len(states))[:_MAX_CLUSTERED_FRAMES]
    points = states[indices] - means[positions[indices]]
    std = points.std(0)
    points = normalize(points / std)
    centroids = points[:_CLUSTER_COUNT]
    for _ in range(_K_MEANS_ITERATIONS):
        assignments = (points @ centroids.T).argmax(1)
        centroids = normalize(centroids.index_add(0, assignments, points))
    clusters = [
        (((chunk_states - means[chunk_positions]) / std) @ centroids.T).argmax(1)
        for chunk_states, chunk_positions in chunks
    ]
    return 1 + torch.cat(clusters).numpy()


@torch.no_grad()
def main() -> None:
    """Write the segments' samples, units and lengths to an NPZ file."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", type=Path)
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    paths = list_audio_files(arguments.speech)
    segments = sorted((segment for path in paths for segment in _read_segments(path)), key=len)
    speech_masks = list(map(_detect_speech_frames, segments))
    positions = torch.from_numpy(np.concatenate(list(map(np.flatnonzero, speech_masks))))
    hours = sum(map(len, segments)) / WIDEBAND_RATE / 3600
    print(f"{len(segments)} segments, {hours:.1f} hours", flush=True)

    teacher = _load_whisper("openai/whisper-base")
    layer_states = _compute_speech_states(teacher, segments, speech_masks)
    layer_units = [_cluster_states(states, positions) for states in layer_states]
    units = np.zeros((sum(map(len, speech_masks)), len(layer_units)), np.int16)
    units[np.concatenate(speech_masks)] = np.column_stack(layer_units)
    np.savez(
        arguments.output,
        samples=np.concatenate(segments, dtype=np.float16),
        units=units,
        lengths=list(map(len, speech_masks)),
    )


if __name__ == "__main__":
    main()
