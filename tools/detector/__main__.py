"""Train the bandwidth detector, and replace the file that ships with the package.

python -m tools.detector CORPUS SOUNDS RUN [--go-on]
"""

from pathlib import Path
from typing import Annotated

import msgspec
import typer

from evovox.bandwidth.detector.network import DEFAULT_DETECTOR_PATH, load_default_detector
from evovox.bandwidth.training.background_sampler import BackgroundSampler
from evovox.bandwidth.training.dataset import load_speech
from evovox.bandwidth.training.trainer_config import TrainerConfig
from evovox.cli.terminal import show_progress
from evovox.dsp.rates import FULLBAND_RATE
from evovox.runs.executor_config import ExecutorConfig
from evovox.runs.run import make_rng
from tools.detector.mixtures import split_simulators
from tools.detector.training import train_detector

_SEED = 0
_HELD_OUT_FRACTION = 0.05
_TRAINING_CONFIG = TrainerConfig(
    rounds=48, calls=384, passes=3, batch=16, learning_rate=0.004, weight_decay=0.05
)
_FINE_TUNING_CONFIG = msgspec.structs.replace(_TRAINING_CONFIG, rounds=16, learning_rate=0.0015)


def main(
    corpus_directory: Annotated[Path, typer.Argument(metavar="CORPUS", help="Fullband speech.")],
    background_directory: Annotated[
        Path, typer.Argument(metavar="SOUNDS", help="Recordings in noise/ and music/.")
    ],
    run_directory: Annotated[Path, typer.Argument(metavar="RUN", help="For the checkpoints.")],
    fine_tune: Annotated[
        bool, typer.Option("--go-on/--no-go-on", help="Start from the shipped detector.")
    ] = False,
) -> None:
    """Train the bandwidth detector, and replace the file that ships with the package."""
    with show_progress() as progress:
        segments, _ = load_speech(
            corpus_directory,
            make_rng(_SEED, "corpus"),
            minutes=1200,
            segment_s=8,
            rate=FULLBAND_RATE,
            progress=progress,
        )
        backgrounds = BackgroundSampler(background_directory)
        model = train_detector(
            *split_simulators(
                segments, backgrounds, _HELD_OUT_FRACTION, make_rng(_SEED, "held out")
            ),
            run_directory,
            _FINE_TUNING_CONFIG if fine_tune else _TRAINING_CONFIG,
            _SEED,
            ExecutorConfig(1),  # a single worker is a thread, which needs no copy of the corpus
            progress,
            load_default_detector() if fine_tune else None,
        )
    model.save(DEFAULT_DETECTOR_PATH)


if __name__ == "__main__":
    typer.run(main)
