"""The recipe kind "hybrid": phases of gradient descent, optionally followed by fine-tuning."""

from typing import Annotated

import msgspec

from evovox.bandwidth.models.telephone.gain_network import GruNetwork
from evovox.bandwidth.training.dataset import CorpusConfig
from evovox.bandwidth.training.fine_tuning.recipe import FineTuningConfig
from evovox.bandwidth.training.gradients.examples import CLIPS_PER_CALL
from evovox.bandwidth.training.speech_sampler import AugmentationConfig
from evovox.bandwidth.training.trainer_config import TrainerConfig
from evovox.config import NonNegativeFloat, PositiveFloat, Settings


class LossWeights(Settings, frozen=True):
    """The weight per unit of each loss term. The first six apply to telephone input only.

    Attributes:
        pesq: The shortfall of the PESQ surrogate from its target gain over plain resampling.
        visqol: The same for the ViSQOL surrogate.
        dissimilarity: One minus the neurogram similarity above 3.4 kHz.
        envelope_db: The level error of the high band during speech.
        sibilant_db: The same during sibilants.
        hiss_pct: The percentage of speech frames whose high band is audibly overestimated.
        missing_db: The level error above the cutoff, in fullband output.
        missing_hiss_pct: The percentage of speech frames in which that band is overestimated.
        missing_pause_db: The level error of that band during pauses.
        drift_db: The distance from the initial model, in the bands that the corpus lacks.
        low_band_db: The level error below 330 Hz.
        high_band_db: The level error above 3.2 kHz in narrow bands, including pauses.
        ripple_db: The second difference of the long-term spectrum of the high band.
        needless_db: The power added to low or upper bands that the channel already transmits.
        boom_db: The excess power between 330 and 440 Hz.
        pause_excess_db: The excess power of the high band during pauses.
        leak_db: The power added to the received band.
        tone_db: The power added to tones, music and noisy pauses, averaged in dB over frames.
        tone_burst_db: The same, averaged in power, so that the worst frames dominate.
    """

    pesq: NonNegativeFloat = 4.2
    visqol: NonNegativeFloat = 10.0
    dissimilarity: NonNegativeFloat = 2.0
    envelope_db: NonNegativeFloat = 2.4
    sibilant_db: NonNegativeFloat = 0.5
    hiss_pct: NonNegativeFloat = 0.06
    missing_db: NonNegativeFloat = 2.4
    missing_hiss_pct: NonNegativeFloat = 0.06
    missing_pause_db: NonNegativeFloat = 0.5
    drift_db: NonNegativeFloat = 0.0
    low_band_db: NonNegativeFloat = 0.05
    high_band_db: NonNegativeFloat = 0.08
    ripple_db: NonNegativeFloat = 0.4
    needless_db: NonNegativeFloat = 0.12
    boom_db: NonNegativeFloat = 0.5
    pause_excess_db: NonNegativeFloat = 0.1
    leak_db: NonNegativeFloat = 0.7
    tone_db: NonNegativeFloat = 0.6
    tone_burst_db: NonNegativeFloat = 0.3


class GradientPhaseConfig(TrainerConfig, frozen=True):
    """One `[[gradients]]` table. Each 8 s call yields two 4 s clips, which are the batch items.

    Attributes:
        dropout: The fraction of hidden units dropped per clip.
        feature_noise: The standard deviation of a per-clip offset to the normalised features.
        voice_spread_db: The prior standard deviation of learnt per-speaker gains. 0 disables them.
        hold_back_db: The attenuation to learn for loud noise and strong reverberation.
        variety: The augmentation probabilities.
        loss: The weights of the loss terms.
    """

    dropout: Annotated[float, msgspec.Meta(ge=0, lt=1)] = 0.0
    feature_noise: NonNegativeFloat = 0.0
    voice_spread_db: NonNegativeFloat = 0.0
    hold_back_db: NonNegativeFloat = 0.0
    variety: AugmentationConfig = AugmentationConfig()
    loss: LossWeights = LossWeights()

    def __post_init__(self) -> None:
        if self.batch > (clip_count := self.calls * CLIPS_PER_CALL):
            raise ValueError(
                f"a round of {self.calls} calls cannot fill a batch of {self.batch}: `batch` must "
                f"be at most {clip_count}, or `calls` larger"
            )


class HybridRecipe(Settings, frozen=True, tag_field="kind", tag="hybrid"):
    """A recipe that trains a fullband model.

    Attributes:
        line: The name of the channel model.
        start: The name or path of the initial model, or None for random weights.
        network: The gain network to create if there is no initial model.
        emphasis: Sampling weights, by prefix of the speaker name.
        corpus: How much speech to load and to hold out.
        gradients: The phases of gradient descent, in order.
        evolution: The final fine-tuning stage, which is disabled by default.
    """

    line: str = "any"
    start: str | None = None
    network: GruNetwork = GruNetwork(weight_bits=8)
    emphasis: dict[str, PositiveFloat] = {}  # noqa: RUF012
    corpus: CorpusConfig = CorpusConfig(minutes=120, phrase_s=8)
    gradients: Annotated[tuple[GradientPhaseConfig, ...], msgspec.Meta(min_length=1)] = (
        GradientPhaseConfig(),
    )
    evolution: FineTuningConfig = FineTuningConfig()
