"""Channel models: what a telephone line, a VoIP call or a tape does to speech (thesis 4.2.1).

The command line calls a channel model a line.
"""

import re
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
from scipy import signal

from evovox.arrays import Floats, Rng
from evovox.audio.output_formats import get_output_format
from evovox.audio.reading import AudioReader
from evovox.audio.writing import write_blocks
from evovox.augmentation.codecs import apply_codec
from evovox.augmentation.mixing import mix_at_snr
from evovox.dsp.rates import FULLBAND_RATE, NARROWBAND_RATE, WIDEBAND_RATE
from evovox.dsp.resampling import resample, resample_blocks
from evovox.dsp.stft import compute_rms
from evovox.errors import InputError, make_unknown_name_error
from evovox.permissions import create_parent_directories
from evovox.storage import check_output_path

_FILTER_DURATION_S = 0.025
_MAX_NYQUIST_FRACTION = 0.975
_LOWPASS_RATES = (NARROWBAND_RATE, 11025, WIDEBAND_RATE, 22050, 24000, 32000)
_LOWPASS_CUTOFFS_HZ = range(3000, 12001)
_MAX_PEAK = 0.9
_MAX_FILE_HOURS = 4  # summed over the audio channels; a file is encoded in memory


@dataclass(frozen=True)
class ChannelModel:
    """A transmission channel: a zero-phase band-pass, noise, a gain and a codec, in that order.

    The output stays aligned with the input.

    Attributes:
        codec: A key of `CODECS`.
        low_hz: The lower cutoff, at half amplitude. 0 for none.
        high_hz: The upper cutoff, at half amplitude.
        low_order: The order of a Butterworth slope at `low_hz`. 0 for a brick wall.
        high_order: The same at `high_hz`.
        tilt_db_per_octave: The spectral tilt above 250 Hz, with unit gain at 1 kHz.
        level_dbfs: The RMS level of the output, or None to keep the input's.
        snr_db: The SNR of added white noise, or None for no noise.
        seed: The seed of that noise.
        rate: The output's sample rate in Hz.
    """

    codec: str = "pcm"
    low_hz: float = 300.0
    high_hz: float = 3400.0
    low_order: int = 0
    high_order: int = 0
    tilt_db_per_octave: float = 0.0
    level_dbfs: float | None = None
    snr_db: float | None = None
    seed: int = 0
    rate: int = NARROWBAND_RATE

    @property
    def original_rate(self) -> int:
        """The sample rate at which the filter runs, in Hz."""
        return WIDEBAND_RATE if self.rate == NARROWBAND_RATE else FULLBAND_RATE

    def __call__(self, samples: Floats, rate: int = WIDEBAND_RATE) -> Floats:
        """Return the output signal of `transmit`."""
        return self.transmit(samples, rate)[0]

    def transmit(self, samples: Floats, rate: int = WIDEBAND_RATE) -> tuple[Floats, float]:
        """Pass a signal through the channel.

        Args:
            samples: One channel, with full scale at 1.
            rate: Its sample rate in Hz.

        Returns:
            The output at `self.rate`, and the amplitude gain that was applied for `level_dbfs`.
        """
        original = resample(samples.astype(np.float32), rate, self.original_rate)
        output = self._downsample_signal(signal.oaconvolve(original, _design_filter(self), "same"))
        if self.snr_db is not None:
            noise = np.random.default_rng(self.seed).standard_normal(len(output), np.float32)
            output = mix_at_snr(output, noise, self.snr_db)
        gain = 1.0
        if self.level_dbfs is not None and output.any():
            target_rms = 10 ** (self.level_dbfs / 20)
            gain = min(target_rms / compute_rms(output), _MAX_PEAK / np.abs(output).max())
        return apply_codec(self.codec, output * np.float32(gain), self.rate), float(gain)

    def _downsample_signal(self, samples: Floats) -> Floats:
        """Decimates if the ratio is an integer, as a resampler's filter would lower the cutoff."""
        factor, remainder = divmod(self.original_rate, self.rate)
        return resample(samples, self.original_rate, self.rate) if remainder else samples[::factor]


@lru_cache(maxsize=16)
def _design_filter(model: ChannelModel) -> Floats:
    rate = model.original_rate
    hz = np.linspace(0, rate / 2, 1025 if rate == WIDEBAND_RATE else 4097)
    gain = (np.maximum(hz, 250) / 1000) ** (model.tilt_db_per_octave / (20 * np.log10(2)))
    if model.low_order:
        gain /= np.sqrt(1 + 3 * (model.low_hz / np.maximum(hz, 1)) ** (2 * model.low_order))
    elif model.low_hz:
        gain *= np.clip((hz - model.low_hz) / hz[1] + 0.5, 0, 1)
    if model.high_order:
        gain /= np.sqrt(1 + 3 * (hz / model.high_hz) ** (2 * model.high_order))
    stop_hz = _MAX_NYQUIST_FRACTION * model.rate / 2 if model.high_order else model.high_hz
    gain *= np.clip((stop_hz - hz) / hz[1] + 0.5, 0, 1)
    window = ("kaiser", 5 if model.low_hz else 8)
    tap_count = round(_FILTER_DURATION_S * rate) + 1
    return signal.firwin2(tap_count, hz, gain, nfreqs=len(hz), window=window, fs=rate).astype("f4")


def create_lowpass_channel(high_hz: float) -> ChannelModel:
    """Return a PCM low-pass at `high_hz` (up to 15,600), at the lowest standard rate for it."""
    rate = next(rate for rate in _LOWPASS_RATES if high_hz <= _MAX_NYQUIST_FRACTION * rate / 2)
    return ChannelModel("pcm", low_hz=0, high_hz=high_hz, rate=rate)


CHANNEL_MODELS = {
    "plain": ChannelModel("pcm", low_hz=0, high_hz=3900),
    "g711": ChannelModel("mulaw"),
    "g711-alaw": ChannelModel("alaw"),
    "g726": ChannelModel("g726"),
    "gsm": ChannelModel("gsm"),
    "amr": ChannelModel("amr"),
    "opus": ChannelModel("opus", low_hz=0, high_hz=3900),
    "g722": ChannelModel("g722", low_hz=0, high_hz=7000, rate=WIDEBAND_RATE),
    "opus-wb": ChannelModel("opus-20", low_hz=0, high_hz=7800, rate=WIDEBAND_RATE),
}
_ALIASES = {"pstn": "g711", "mulaw": "g711", "ulaw": "g711", "alaw": "g711-alaw"}
_ALIASES |= {"pstn-alaw": "g711-alaw", "amr-nb": "amr", "lowpass": "lowpass-5000"}
CHANNEL_MODEL_NAMES = (*CHANNEL_MODELS, "lowpass-HZ", "random", "any")

_CODEC_WEIGHTS = {"mulaw": 27, "alaw": 8, "pcm": 12, "g726": 5, "gsm": 12, "opus": 6}
_CODEC_WEIGHTS |= {"amr": 22, "amr-7.4": 5, "amr-4.75": 3}
_WIDEBAND_PROBABILITY = 0.36


def resolve_channel_name(name: str) -> str:
    """Convert a channel model's name or alias, in any case, to its canonical name.

    Raises:
        InputError: `name` is unknown, or is a low-pass with an invalid cutoff.
    """
    canonical_name = _ALIASES.get(name.lower(), name.lower())
    if canonical_name.startswith("lowpass-"):
        match = re.fullmatch("lowpass-([0-9]{4,5})", canonical_name)
        if not match or int(match[1]) not in _LOWPASS_CUTOFFS_HZ:
            raise InputError(
                f"Unknown line '{name}'. A low-pass needs a cutoff from {_LOWPASS_CUTOFFS_HZ[0]} "
                f"to {_LOWPASS_CUTOFFS_HZ[-1]} Hz, as in lowpass-5000."
            )
    elif canonical_name not in CHANNEL_MODEL_NAMES:
        raise make_unknown_name_error("line", name, CHANNEL_MODEL_NAMES)
    return canonical_name


def is_telephone_channel(name: str) -> bool:
    """Test whether the channel model with the canonical `name` always has an 8 kHz output."""
    return name == "random" or (name != "any" and get_channel_model(name).rate == NARROWBAND_RATE)


def get_channel_model(
    name: str, rng: Rng | None = None, bandwidth_hz: float = FULLBAND_RATE / 2
) -> ChannelModel:
    """Look up or sample a channel model.

    Args:
        name: One of `CHANNEL_MODEL_NAMES`, or an alias. "random" samples a telephone channel, and
            "any" a telephone or a wideband one.
        rng: The generator for those two. The default is unseeded.
        bandwidth_hz: The speech's bandwidth. "any" only returns channels that reduce it.

    Raises:
        InputError: `name` is unknown.
    """
    name = resolve_channel_name(name)
    rng = rng or np.random.default_rng()
    if name == "any":
        model = sample_wideband_channel(rng)
        if model.high_hz < 0.85 * bandwidth_hz and rng.random() < _WIDEBAND_PROBABILITY:
            return model
    if name in ("any", "random"):
        return sample_telephone_channel(rng)
    return CHANNEL_MODELS.get(name) or create_lowpass_channel(int(name.removeprefix("lowpass-")))


def sample_wideband_channel(rng: Rng) -> ChannelModel:
    """Sample a wideband codec, a standard rate's band limit, or a low-pass from 4.2 to 12 kHz."""
    selector = rng.random()
    if selector < 0.22:
        name = str(rng.choice(["g722", "opus-wb"]))
        model = replace(CHANNEL_MODELS[name], high_hz=rng.uniform(6800, 7800))
    elif selector < 0.55:
        rate = rng.choice([11025, 16000, 22050, 24000], p=[0.2, 0.4, 0.15, 0.25])
        model = create_lowpass_channel(rate / 2 * rng.uniform(0.9, _MAX_NYQUIST_FRACTION))
    else:
        model = create_lowpass_channel(4200 * (12000 / 4200) ** rng.random() ** 1.3)
        if rng.random() < 0.25:
            model = replace(model, high_order=int(rng.choice([12, 16, 24])))
    if rng.random() < 0.1:
        model = replace(model, low_hz=rng.uniform(100, 320), low_order=int(rng.choice([0, 2, 4])))
    return replace(model, level_dbfs=rng.uniform(-38, -18))


def sample_telephone_channel(rng: Rng) -> ChannelModel:
    """Sample an 8 kHz channel: all of the band, 300 to 3400 Hz, or with analogue slopes."""
    weights = np.array(list(_CODEC_WEIGHTS.values()))
    codec = str(rng.choice(list(_CODEC_WEIGHTS), p=weights / weights.sum()))
    low_hz = rng.normal(295, 15)
    high_hz = rng.normal(3400, 40)
    low_order = 0
    high_order = 0
    selector = rng.random()
    if selector < 0.33:
        low_hz = 0.0
        high_hz = min(rng.uniform(3650, 4150), 3920.0)
        codec = "pcm" if rng.random() < 0.7 else codec
    elif selector < 0.62:
        low_hz = rng.uniform(90, 340)
        high_hz = rng.uniform(3250, 3800)
        low_order = int(rng.choice([0, 1, 2, 3, 4, 6]))
        high_order = int(rng.choice([0, 12, 20, 30]))
    return ChannelModel(
        codec,
        low_hz,
        high_hz,
        low_order,
        high_order,
        tilt_db_per_octave=rng.normal(0.5, 1.0) if rng.random() < 0.25 else 0.0,
        level_dbfs=rng.uniform(-38, -18) if rng.random() < 0.95 else rng.uniform(-66, -38),
        snr_db=rng.uniform(25, 55) if rng.random() < 0.12 else None,
        seed=int(rng.integers(2**32)),
    )


def transmit_file(
    input_path: Path, output_path: Path, channel_model: ChannelModel, overwrite: bool = False
) -> list[str]:
    """Pass each audio channel of a file through a channel model.

    Args:
        input_path: The audio file, of at most 4 hours summed over its channels.
        output_path: The file to write, at the model's rate. Its suffix selects the format.
        channel_model: The transmission channel.
        overwrite: Whether to replace an existing `output_path`.

    Returns:
        The warnings about the input.

    Raises:
        InputError: The input is unreadable or too long, or `output_path` is invalid or exists.
    """
    get_output_format(output_path)  # rejects an unknown suffix before any work
    check_output_path(output_path, input_path, overwrite)
    rate = channel_model.original_rate
    with AudioReader(input_path) as reader:
        total_hours = reader.duration_s * reader.channel_count / 3600
        if total_hours > _MAX_FILE_HOURS:
            raise InputError(
                f"{input_path}: its channels total {total_hours:.1f} hours, but the simulator "
                f"takes up to {_MAX_FILE_HOURS} hours per file. Split the file."
            )
        samples = np.concatenate(list(resample_blocks(reader.read_blocks(), reader.rate, rate)))
    output = np.stack([channel_model(channel, rate) for channel in samples.T], axis=1)
    permissions = create_parent_directories(input_path, output_path)
    write_blocks(output_path, [output], channel_model.rate, permissions=permissions)
    return reader.warnings
