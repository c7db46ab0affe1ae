import numpy as np
import pytest

from evovox import InputError
from evovox.audio.writing import write_audio
from evovox.augmentation.channels import create_lowpass_channel
from evovox.bandwidth.training.dataset import load_speech, split_held_out
from evovox.dsp.resampling import resample
from tests.support import compute_high_band_ratio_db


@pytest.fixture(scope="module")
def mixed_corpus(tmp_path_factory, wideband_speech, telephone_speech):
    """The result of loading a directory with mixed formats, unusable audio and other files."""
    directory = tmp_path_factory.mktemp("mixed")
    write_audio(directory / "wav/anna/long.flac", np.tile(wideband_speech, 4), 16000)
    right_only = resample(wideband_speech, 16000, 44100)[:, None] * [0, 0.01]
    write_audio(directory / "wav/ben/nested/right only.wav", right_only, 44100, 24)
    write_audio(directory / "wav/ben/call.wav", telephone_speech, 8000)
    upsampled_call = resample(telephone_speech, 8000, 48000)
    write_audio(directory / "wav/ben/upsampled call.wav", upsampled_call, 48000)
    write_audio(directory / "wav/ben/silence.wav", np.zeros(16000), 16000)
    for name in ("notes.txt", "wav/ben/broken.wav", "wav/ben/._call.wav", "wav/.DS_Store"):
        (directory / name).write_text("not audio")
    return load_speech(directory, np.random.default_rng(0), minutes=10, segment_s=3)


def test_unusable_files_are_counted_by_reason(mixed_corpus):
    expected = {"with no high band": 2, "silent or too short": 1, "unreadable": 1}
    assert mixed_corpus.skipped_counts == expected


def test_all_usable_speech_is_loaded(mixed_corpus, wideband_speech):
    assert {segment.speaker for segment in mixed_corpus.segments} == {"anna", "ben"}
    sample_count = sum(len(segment.pcm) for segment in mixed_corpus.segments)
    assert sample_count == pytest.approx(5 * len(wideband_speech), abs=10)


def test_segments_are_short_wideband_and_normalised(mixed_corpus):
    for segment in mixed_corpus.segments:
        waveform = segment.to_waveform(16000)
        assert len(segment.pcm) <= 4.5 * 16000
        assert compute_high_band_ratio_db(waveform, 16000) > -35
        assert 0.02 < waveform.std() <= 0.051


def test_narrowband_corpus_is_rejected_with_reason(tmp_path, telephone_speech, rng):
    write_audio(tmp_path / "a.wav", resample(telephone_speech, 8000, 16000), 16000)
    with pytest.raises(InputError, match=r"1 with no high band.*wideband"):
        load_speech(tmp_path, rng, minutes=1, segment_s=3)


def test_duration_limit_still_covers_every_speaker(speech_corpus, rng):
    segments = load_speech(speech_corpus, rng, minutes=0.35, segment_s=3).segments
    assert sum(len(segment.pcm) for segment in segments) < (21 + 4.5) * 16000
    assert len({segment.speaker for segment in segments}) == 6


@pytest.mark.parametrize(("subdirectory", "group_field"), [("", "speaker"), ("john-1.0", "file")])
def test_split_is_disjoint_by_speaker_or_file(speech_corpus, rng, subdirectory, group_field):
    segments = load_speech(speech_corpus / subdirectory, rng, minutes=9, segment_s=1).segments
    training_groups, held_out_groups = (
        {getattr(segment, group_field) for segment in subset}
        for subset in split_held_out(segments, 0.3, rng)
    )
    assert training_groups
    assert held_out_groups
    assert training_groups.isdisjoint(held_out_groups)


@pytest.mark.parametrize(
    ("cutoff_hz", "expected_rate"), [(7000, 16000), (11000, 24000), (None, 48000)]
)
def test_storage_rate_follows_bandwidth(tmp_path, rng, cutoff_hz, expected_rate):
    noise = rng.normal(0, 0.05, 96000).astype("f4")
    if cutoff_hz:
        channel_model = create_lowpass_channel(cutoff_hz)
        noise = resample(channel_model(noise, 48000), channel_model.rate, 48000)
    write_audio(tmp_path / "a.wav", noise, 48000)
    (segment,) = load_speech(tmp_path, rng, minutes=1, segment_s=3, rate=48000).segments
    assert segment.rate == expected_rate
    assert segment.bandwidth_hz == pytest.approx(cutoff_hz or 23300, abs=150)
