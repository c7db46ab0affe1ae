"""The default model's effect on speech recognisers and on voice activity detection."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.harness import BenchmarkContext, format_gain, print_table, run_benchmarks
from benchmarks.quality import RATE, add_noise, resample_and_expand
from evovox.arrays import Floats
from evovox.augmentation.channels import CHANNEL_MODELS
from evovox.bandwidth.baselines.comparison import compare
from evovox.bandwidth.metric_options import MetricOptions
from evovox.bandwidth.training.dataset import load_speech
from evovox.bandwidth.training.evolve import evolve, get_fine_tuning_result
from evovox.metrics.intervals import format_interval

_RECIPE_PATH = Path(__file__).with_name("recogniser_recipe.toml")


def _print_word_errors(
    context: BenchmarkContext,
    word_accuracy: MetricOptions,
    objective: MetricOptions,
    generation_count: int,
) -> None:
    """Print word errors on G.711 calls, also with a model that is evolved on other speakers."""
    run_directory = context.scratch_directory / "evolved"
    corpus_directory = context.data_directory / "transcribed"
    summary = evolve(
        corpus_directory / "train",
        run_directory,
        _RECIPE_PATH,
        judge=objective,
        generations=generation_count,
    )
    fine_tuning = get_fine_tuning_result(summary)
    print(fine_tuning.format_table()[1], fine_tuning.conclusion, fine_tuning.deltas)
    result = compare(
        corpus_directory / "test",
        ["default", run_directory] if fine_tuning.is_accepted else ["default"],
        lines=["g711"],
        judge=word_accuracy,
        against="default",
        classical=False,
        perceptual=False,
        minutes=120,
    )
    print(result["judged"])
    for system, scores in result["lines"]["g711"].items():
        accuracy = scores["word_accuracy"]
        gain = format_interval(accuracy["gain"], 1, signed=True) if "gain" in accuracy else ""
        print(f"{Path(system).name}: {100 - accuracy['mean']:.1f}% errors; accuracy {gain}")


def measure_pocketsphinx(context: BenchmarkContext) -> None:
    """Print PocketSphinx's word errors."""
    from benchmarks.sphinx import score_alignment

    word_accuracy = MetricOptions("words", timeout_s=600)
    _print_word_errors(context, word_accuracy, MetricOptions(score_alignment, timeout_s=600), 20)


def measure_whisper(context: BenchmarkContext) -> None:
    """Print whisper-base's word errors."""
    from benchmarks.whisper import MODEL_NAME, score_likelihood

    word_accuracy = MetricOptions("words", recogniser=MODEL_NAME, language="en", timeout_s=600)
    _print_word_errors(context, word_accuracy, MetricOptions(score_likelihood, timeout_s=600), 14)


def measure_voice_detection(context: BenchmarkContext) -> None:
    """Print how often Silero's decisions on G.711 calls differ from those on the clean speech."""
    import silero_vad
    import torch

    torch.set_num_threads(1)
    detector = silero_vad.load_silero_vad()

    def detect_speech(waveform: Floats) -> Floats:
        batch = torch.from_numpy(waveform.astype("f4"))[None]
        return detector.audio_forward(batch, RATE).numpy() > 0.5

    rng = np.random.default_rng(0)
    corpus_directory = context.data_directory / "transcribed/test"
    segments, _ = load_speech(corpus_directory, rng, minutes=120, segment_s=8)
    speakers = [segment.speaker for segment in segments]
    speech = [segment.to_waveform(RATE) for segment in segments]
    references = list(map(detect_speech, speech))
    noisy_speech = {name: add_noise(context, name, speech, rng) for name in ("street", "babble")}

    def compute_errors_pct(waveform: Floats, reference: Floats) -> list[float]:
        outputs = resample_and_expand(CHANNEL_MODELS["g711"](waveform))
        return [100 * np.mean(detect_speech(y[: len(waveform)]) != reference) for y in outputs]

    def generate_rows() -> Iterator[list[str]]:
        for name, waveforms in ({"quiet": speech} | noisy_speech).items():
            baseline, expanded = np.transpose(list(map(compute_errors_pct, waveforms, references)))
            change = format_gain(expanded, baseline, speakers, 1)
            yield [name.capitalize(), f"{baseline.mean():.1f}", f"{expanded.mean():.1f}", change]

    print_table(["Condition", "Plain resampling, %", "`default`, %", "Change"], generate_rows())


if __name__ == "__main__":
    run_benchmarks(measure_pocketsphinx, measure_whisper, measure_voice_detection)
