"""The speed of the thesis run, and its search methods and variants at equal evaluations."""

import numpy as np
from msgspec.structs import replace

from benchmarks.harness import BenchmarkContext, measure_min_time_s, run_benchmarks, run_command
from evovox.arrays import Floats
from evovox.audio.writing import write_audio
from evovox.augmentation.channels import CHANNEL_MODELS
from evovox.bandwidth.training.dataset import CorpusConfig, load_speech
from evovox.bandwidth.training.evolve import evolve, load_recipe
from evovox.bandwidth.training.neuroevolution.fitness import FitnessFunction
from evovox.bandwidth.training.neuroevolution.objective import ThesisObjective, get_valid_band_hz
from evovox.bandwidth.training.neuroevolution.recipe import ThesisRecipe
from evovox.evolution import search_networks
from evovox.metrics.intervals import compute_t_interval, format_interval
from tests.bandwidth.models import thesis_reference


def measure_speed(context: BenchmarkContext) -> None:
    rng = np.random.default_rng(0)
    recipe = ThesisRecipe()
    segments, _ = load_speech(context.data_directory / "speech/train", rng, minutes=30, segment_s=3)
    signals = [
        segment.to_waveform(16000)[:48_000] for segment in segments if len(segment.pcm) >= 48_000
    ][:196]
    for index, signal in enumerate(signals):
        write_audio(context.scratch_directory / f"corpus/{index % 8}/{index}.wav", signal, 16000)
    time_s, memory_mb = run_command(
        "evolve",
        context.scratch_directory / "corpus",
        "-o",
        context.scratch_directory / "run",
        "--recipe",
        "thesis",
    )
    print(f"thesis run on {len(signals)} segments: {time_s:.1f} s, {memory_mb:.0f} MB")
    print(
        f"its report: {run_command('report', context.scratch_directory / 'run')[0]:.1f} s, "
        f"{(context.scratch_directory / 'run/report.html').stat().st_size / 1e6:.1f} MB"
    )

    fitness = FitnessFunction(
        recipe.to_model_config(), ThesisObjective(), get_valid_band_hz("plain", "folding")
    )
    call = CHANNEL_MODELS["plain"](signals[0])
    networks = search_networks(recipe.search, 7, 5, rng, recipe.network).ask(rng)
    analysis = fitness.analyse_call(signals[0], call)
    mean = np.zeros(7)
    scale = np.ones(7)
    evovox_time_s = measure_min_time_s(lambda: fitness.evaluate_networks(analysis, networks), 50)
    numpy_time_s = measure_min_time_s(
        lambda: [
            thesis_reference.compute_objective(
                signals[0], thesis_reference.expand_signal(call, genome, mean, scale), "cepstral"
            )
            for genome in networks.weights.T
        ],
        3,
    )
    print(
        f"genome-frames per second: {24_000 / evovox_time_s:.3g}, "
        f"and {24_000 / numpy_time_s:.3g} in plain NumPy: {numpy_time_s / evovox_time_s:.0f} x"
    )


def measure_large_corpus(context: BenchmarkContext) -> None:
    """Time the thesis recipe on 100 hours, made of links to the training speech."""
    for copy_index in range(65):
        for path in (context.data_directory / "speech/train").resolve().rglob("*.flac"):
            link = context.scratch_directory / f"corpus/{path.parent.name}-{copy_index}/{path.name}"
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(path)
    print(
        "{:.1f} s, {:.0f} MB".format(
            *run_command(
                "evolve",
                context.scratch_directory / "corpus",
                "-o",
                context.scratch_directory / "run",
                "--recipe",
                "thesis",
            )
        )
    )


def _run_five_seeds(context: BenchmarkContext, name: str, recipe: ThesisRecipe) -> Floats:
    """Run `recipe` on five seeds. A seed fixes the data split, so recipes' results are paired."""
    recipe = replace(recipe, corpus=CorpusConfig(20, 3, 0.3))
    rows = []
    for seed in range(5):
        run_directory = context.scratch_directory / f"{name}{seed}"
        summary = evolve(context.data_directory / "speech/train", run_directory, recipe, seed=seed)
        after = summary["validation"]["after"]
        rows.append(
            [after["objective"], after["envelope_db"], after["hiss_pct"], summary["weights"]]
        )
        if "features" in summary:
            print("  features:", *summary["features"])
    print(
        f"{name}: objective, envelope_db, hiss_pct, weights",
        np.mean(rows, 0).round(3).tolist(),
        "sd",
        np.std(rows, 0, ddof=1).round(3).tolist(),
        "objective by seed",
        np.round(rows, 3)[:, 0],
    )
    return np.array(rows)


def measure_methods(context: BenchmarkContext) -> None:
    for name in ("", "-direct", "-sane", "-esp", "-neat", "-cma"):
        _run_five_seeds(context, f"thesis{name}", load_recipe(f"thesis{name}"))


def measure_future_work(context: BenchmarkContext) -> None:
    """Compare each proposal of the thesis' section 6.1 with the same recipe without it."""
    thesis_recipe = load_recipe("thesis")
    baselines = {"clean": thesis_recipe, "in noise": replace(thesis_recipe, snr_steps_db=(10,))}
    variants = {
        "all features": ("clean", replace(thesis_recipe, features="all")),
        "evolved features": ("clean", replace(thesis_recipe, features="evolved")),
        "output noise": ("clean", replace(thesis_recipe, output_noise_db=2)),
        "incremental": ("in noise", replace(thesis_recipe, snr_steps_db=(60, 20, 10))),
    }
    before = {name: _run_five_seeds(context, name, recipe) for name, recipe in baselines.items()}
    for name, (baseline_name, recipe) in variants.items():
        changes = _run_five_seeds(context, name, recipe) - before[baseline_name]
        print(
            "  change:",
            *(
                format_interval(compute_t_interval(c, list("abcde")), 3, signed=True)
                for c in changes.T[:3]
            ),
        )


if __name__ == "__main__":
    run_benchmarks(measure_speed, measure_large_corpus, measure_methods, measure_future_work)
