"""The default model's quality in noise, in rooms, after music, with packet loss, and adapted."""

from collections.abc import Iterator
from itertools import cycle, product

import numpy as np
from scipy import signal

import evovox
from benchmarks.harness import (
    BenchmarkContext,
    format_gain,
    print_table,
    read_mono,
    run_benchmarks,
    run_command,
)
from evovox.arrays import Floats, Rng
from evovox.audio.corpus import list_audio_files
from evovox.audio.writing import write_audio
from evovox.augmentation.channels import CHANNEL_MODELS
from evovox.augmentation.mixing import mix_at_snr
from evovox.augmentation.reverberation import load_impulse_responses
from evovox.bandwidth.training.dataset import NOMINAL_RMS, load_speech
from evovox.bandwidth.training.validation import score_calls, simulate_calls
from evovox.dsp.resampling import resample
from evovox.dsp.stft import compute_band_power, compute_power_spectra, compute_rms
from evovox.metrics.base import Clip
from evovox.metrics.perceptual import compute_pesq
from evovox.metrics.predictors import QualityPredictor
from evovox.metrics.spectral import compute_envelope_scores

RATE = 16000
_SNR_DB = 10
_PACKET_SAMPLES = 160


def load_test_speech(
    context: BenchmarkContext, rng: Rng, segment_s: float = 12
) -> tuple[list[Floats], list[str]]:
    """Return the waveforms and the speakers of the wideband test speech."""
    corpus_directory = context.data_directory / "speech/dev"
    segments, _ = load_speech(corpus_directory, rng, minutes=5, segment_s=segment_s)
    return [s.to_waveform(RATE) for s in segments], [s.speaker for s in segments]


def resample_and_expand(call: Floats) -> tuple[Floats, Floats]:
    """Return an 8 kHz call at 16 kHz: by plain resampling, and by the default model."""
    return resample(call, 8000, RATE), evovox.expand(call)


def add_noise(context: BenchmarkContext, name: str, speech: list[Floats], rng: Rng) -> list[Floats]:
    """Mix each waveform with a random excerpt of the noise `name`, at 10 dB."""
    noise = read_mono(list_audio_files(context.data_directory / "noise" / name)[0], RATE)
    excerpts = [np.resize(np.roll(noise, rng.integers(len(noise))), len(x)) for x in speech]
    return [
        mix_at_snr(waveform, excerpt / compute_rms(excerpt), _SNR_DB)
        for waveform, excerpt in zip(speech, excerpts, strict=True)
    ]


def _load_music(context: BenchmarkContext, duration_s: int) -> list[Floats]:
    excerpts = [
        read_mono(path, RATE)[start_s * RATE :][: duration_s * RATE]
        for path in list_audio_files(context.data_directory / "music")
        for start_s in (10, 30, 50)
    ]
    return [excerpt * NOMINAL_RMS / compute_rms(excerpt) for excerpt in excerpts]


def _compute_pause_levels_db(noisy_speech: list[Floats], clean_speech: list[Floats]) -> Floats:
    """Return the added high band in pauses, against the received noise and its true high band."""
    ratios = []
    for noisy, clean in zip(noisy_speech, clean_speech, strict=True):
        frame_powers = compute_power_spectra(clean, 400, 160).sum(axis=1)
        is_pause = frame_powers < frame_powers.max() / 1000
        if not is_pause.any():
            continue
        output, reference = (
            compute_power_spectra(waveform, 400, 160)[is_pause].sum(axis=0)
            for waveform in (evovox.expand(CHANNEL_MODELS["g711"](noisy)), noisy)
        )
        high_band_power = compute_band_power(output, RATE, 4000, 8000)
        ratios.append(
            [
                high_band_power / compute_band_power(output, RATE, 300, 3400),
                high_band_power / compute_band_power(reference, RATE, 4000, 8000),
            ]
        )
    return 10 * np.log10(np.median(ratios, axis=0))


def measure_robustness(context: BenchmarkContext) -> None:
    """Print PESQ with plain resampling and with the default model, in each condition."""
    speech, _ = load_test_speech(context, np.random.default_rng(0))
    rng = np.random.default_rng(0)
    responses = load_impulse_responses(context.data_directory / "rooms", RATE)
    reverberant = [
        signal.fftconvolve(waveform, response)[: len(waveform)]
        for waveform, response in zip(speech, responses, strict=False)
    ]
    music = _load_music(context, 8)
    babble, street = (add_noise(context, name, speech, rng) for name in ("babble", "street"))
    conditions = {
        ("Babble at 10 dB", "The clean speech"): (babble, speech, 0),
        ("Babble at 10 dB", "The noisy signal"): (babble, babble, 0),
        ("Street at 10 dB", "The clean speech"): (street, speech, 0),
        ("Street at 10 dB", "The noisy signal"): (street, street, 0),
        ("Measured rooms", "The reverberant signal"): (reverberant, reverberant, 0),
        ("3% packet loss", "The speech"): (speech, speech, 0.03),
        ("Hold music", "The music"): (music, music, 0),
    }

    def score_condition(
        channel_name: str, inputs: list[Floats], references: list[Floats], loss_rate: float
    ) -> str:
        scores = []
        for waveform, reference in zip(inputs, references, strict=True):
            call = CHANNEL_MODELS[channel_name](waveform)
            is_received = rng.random(len(call)) >= loss_rate
            call = call * np.repeat(is_received, _PACKET_SAMPLES)[: len(call)]
            outputs = resample_and_expand(call)
            scores.append([compute_pesq(reference, y).get("pesq", np.nan) for y in outputs])
        return "{:.2f}, {:.2f}".format(*np.nanmean(scores, axis=0))

    print_table(
        ["Condition", "Reference", "`plain`", "`g711`"],
        (
            [*labels, *(score_condition(name, *condition) for name in ("plain", "g711"))]
            for labels, condition in conditions.items()
        ),
    )
    for name, noisy_speech in (("babble", babble), ("street", street)):
        print(
            "{}: the high band in pauses is {:.0f} dB from the received noise, and {:.0f} dB from "
            "the true high band".format(name, *_compute_pause_levels_db(noisy_speech, speech))
        )


def measure_music_recovery(context: BenchmarkContext) -> None:
    """Compare the low band added to speech after 12 s of hold music, and to speech alone."""
    speech, _ = load_test_speech(context, np.random.default_rng(0))
    utterances = [waveform[: 8 * RATE] for waveform in speech if len(waveform) >= 8 * RATE]

    def compute_low_band_power(prefix: Floats, utterance: Floats) -> Floats:
        """Return the added power below 280 Hz in each 2 s of `utterance`."""
        call = CHANNEL_MODELS["g711"](np.concatenate([prefix, utterance]))
        added = (evovox.expand(call) - evovox.expand(call, strength=0))[len(prefix) :]
        return compute_band_power(np.abs(np.fft.rfft(added.reshape(4, -1))) ** 2, RATE, 0, 280)

    prefixes = [gain * music for gain, music in product((1, 2.5), _load_music(context, 12))]
    ratios = [
        compute_low_band_power(prefix, utterance) / compute_low_band_power(np.zeros(0), utterance)
        for prefix, utterance in zip(prefixes, cycle(utterances))
    ]
    changes_db = 10 * np.log10(ratios)
    print_table(
        ["Time after the music", "0 to 2 s", "2 to 4 s", "4 to 6 s", "6 to 8 s"],
        [
            ["Mean, dB", *(f"{mean:+.1f}" for mean in changes_db.mean(axis=0))],
            [f"Calls below -3 dB, of {len(ratios)}", *np.sum(changes_db < -3, axis=0)],
        ],
    )


def measure_lost_packets(context: BenchmarkContext) -> None:
    """Print PESQ with 5% of the 20 ms packets lost: filled with zeros, and concealed."""
    rng = np.random.default_rng(0)
    speech, speakers = load_test_speech(context, rng)
    for channel_name in ("plain", "g711"):
        scores = []
        for waveform in speech:
            call = CHANNEL_MODELS[channel_name](waveform)
            packets = call[: len(call) - len(call) % _PACKET_SAMPLES].reshape(-1, _PACKET_SAMPLES)
            is_lost = rng.random(len(packets)) < 0.05
            expander = evovox.Expander(packet_ms=20)
            blocks = [
                expander.conceal(len(packet)) if is_packet_lost else expander.process(packet)
                for packet, is_packet_lost in zip(packets, is_lost, strict=True)
            ]
            outputs = (
                evovox.expand((packets * ~is_lost[:, None]).ravel()),
                np.concatenate([*blocks, expander.flush()])[expander.delay :],
            )
            scores.append([compute_pesq(waveform[: len(y)], y)["pesq"] for y in outputs])
        zero_filled, concealed = np.transpose(scores)
        gain = format_gain(concealed, zero_filled, speakers)
        print(f"{channel_name}: {zero_filled.mean():.2f} with zeros; concealed {gain}")


def _predict_opinions(waveforms: list[Floats]) -> Floats:
    clips = [Clip(waveform, RATE, "") for waveform in waveforms]
    return np.array(QualityPredictor({"opinion": 1}).score_clips(clips))


def measure_noise(context: BenchmarkContext) -> None:
    """Print the predicted opinion of G.711 calls in noise at 10 dB."""
    rng = np.random.default_rng(0)
    speech, speakers = load_test_speech(context, rng, segment_s=5)

    def generate_rows() -> Iterator[list[str]]:
        for name in ("babble", "street"):
            noisy_speech = add_noise(context, name, speech, rng)
            outputs = [resample_and_expand(CHANNEL_MODELS["g711"](x)) for x in noisy_speech]
            baseline, expanded = (_predict_opinions(list(x)) for x in zip(*outputs, strict=True))
            yield [
                name.capitalize(),
                f"{baseline.mean():.2f}",
                format_gain(expanded, baseline, speakers),
                format_gain(_predict_opinions(noisy_speech), baseline, speakers),
            ]

    print_table(["Noise", "Plain resampling", "`default`", "The wideband signal"], generate_rows())


def measure_one_voice(context: BenchmarkContext) -> None:
    """Adapt to five minutes of each voice, and score other recordings of that voice."""
    for voice_directory in sorted((context.data_directory / "voices").iterdir()):
        rng = np.random.default_rng(0)
        corpus_directory = context.scratch_directory / voice_directory.name / "speech"
        run_directory = corpus_directory.with_name("run")
        segments, _ = load_speech(voice_directory, rng, minutes=60, segment_s=8)
        files = rng.permutation(sorted({s.file for s in segments if len(s.pcm) > 2 * RATE}))
        segments = [s for file in files for s in segments if s.file == file]
        training_count = np.searchsorted(np.cumsum([len(s.pcm) for s in segments]), 300 * RATE)
        training_files = {s.file for s in segments[:training_count]}
        for index, segment in enumerate(s for s in segments if s.file in training_files):
            write_audio(corpus_directory / f"{index}.wav", segment.to_waveform(RATE), RATE)
        time_s, _ = run_command(
            "evolve", corpus_directory, "-o", run_directory, "--recipe", "adapt", "--line", "gsm"
        )
        test_segments = [s for s in segments if s.file not in training_files]
        calls = simulate_calls(test_segments, ["gsm"], 50, rng)
        for label, model in (("before", "default"), (f"after {time_s:.0f} s", run_directory)):
            score_functions = [compute_envelope_scores, compute_pesq]
            scores = score_calls(calls, evovox.load_model(model), score_functions)
            print(voice_directory.name, label, {k: round(x, 2) for k, x in scores.items()})


if __name__ == "__main__":
    run_benchmarks(
        measure_robustness,
        measure_music_recovery,
        measure_lost_packets,
        measure_noise,
        measure_one_voice,
    )
