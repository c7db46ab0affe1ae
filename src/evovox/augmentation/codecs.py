"""Round trips through real speech and audio codecs, with their delays compensated."""

import io
import shutil
import subprocess
from collections.abc import Callable
from functools import partial
from typing import Any

import av
import numpy as np
import soundfile

from evovox.arrays import Array, Floats
from evovox.audio.pcm import quantise, to_float
from evovox.dsp.rates import FULLBAND_RATE, NARROWBAND_RATE
from evovox.dsp.resampling import resample
from evovox.errors import EvovoxError

_AMR_BIT_RATES = (4750, 5150, 5900, 6700, 7400, 7950, 10200, 12200)  # indexed by mode
_PADDING_S = 0.06  # flushes the longest delay of a speech codec, and completes the last frame
_AMR_DELAY_SAMPLES = 40
_OPUS_DELAY_SAMPLES = {8000: 53, 16000: 104}  # by sample rate


def _apply_ffmpeg_codec(
    encoder_name: str,
    pcm: Array,
    rate: int,
    bit_rate: int = 0,
    *,
    decoder_name: str | None = None,
    output_rate: int | None = None,
    delay_samples: int = 0,
    **encoder_options: str,
) -> Floats:
    encoder: Any = av.CodecContext.create(encoder_name, "w")
    decoder: Any = av.CodecContext.create(decoder_name or encoder_name, "r")
    encoder.format = encoder.codec.audio_formats[0]
    encoder.bit_rate = bit_rate
    encoder.options = encoder_options
    for context in (encoder, decoder):
        context.sample_rate = rate
        context.layout = "mono"
    if encoder_name == "g726":
        decoder.options = {"bits_per_coded_sample": str(bit_rate // rate)}
    frame = av.AudioFrame.from_ndarray(pcm[None], "s16", "mono")
    frame.sample_rate = rate
    # Drop the packets' side data: its skip counts are at the encoder's rate, not the decoder's.
    packets = [av.Packet(bytes(packet)) for packet in encoder.encode(frame) + encoder.encode(None)]
    frames = [frame for packet in packets for frame in decoder.decode(packet)]
    samples = to_float(np.concatenate([frame.to_ndarray()[0] for frame in frames]))
    return resample(samples, frames[0].sample_rate, output_rate or rate)[delay_samples:]


def _apply_opus(
    pcm: Array, rate: int, bit_rate: int, decoder_name: str = "libopus", upsampling_factor: int = 1
) -> Floats:
    return _apply_ffmpeg_codec(
        "libopus",
        pcm,
        rate,
        bit_rate,
        decoder_name=decoder_name,
        output_rate=rate * upsampling_factor,
        delay_samples=_OPUS_DELAY_SAMPLES[rate] * upsampling_factor,
        application="voip",
    )


def _apply_gsm(pcm: Array, rate: int) -> Floats:
    buffer = io.BytesIO()
    raw_format = {"format": "RAW", "subtype": "GSM610", "samplerate": rate}
    soundfile.write(buffer, pcm, **raw_format)
    buffer.seek(0)
    return soundfile.read(buffer, len(pcm), dtype="float32", channels=1, **raw_format)[0]


def _apply_adpcm(pcm: Array, rate: int, subtype: str) -> Floats:
    buffer = io.BytesIO()
    soundfile.write(buffer, pcm, rate, subtype, format="WAV")
    buffer.seek(0)
    return soundfile.read(buffer, dtype="float32")[0]


def _apply_amr(pcm: Array, rate: int, bit_rate: int = 12200) -> Floats:
    pcm_arguments = ["-t", "s16", "-r", str(rate), "-c", "1", "-"]
    mode = str(_AMR_BIT_RATES.index(bit_rate))
    bitstream = _run_sox([*pcm_arguments, "-t", "amr-nb", "-C", mode, "-"], pcm.tobytes())
    output = _run_sox(["-t", "amr-nb", "-", *pcm_arguments], bitstream)
    return to_float(np.frombuffer(output, np.int16)[_AMR_DELAY_SAMPLES:])


def _run_sox(arguments: list[str], data: bytes) -> bytes:
    remedy = "AMR needs the sox program with its AMR handler (Debian: sox and libsox-fmt-all)."
    if not shutil.which("sox"):
        raise EvovoxError(remedy)
    process = subprocess.run(["sox", "-V1", "-D", *arguments], input=data, capture_output=True)
    if process.returncode:
        raise EvovoxError(f"{remedy} sox failed: {process.stderr.decode(errors='replace').strip()}")
    return process.stdout


# Each function takes int16 samples and their rate, and returns aligned float32 samples.
CODECS: dict[str, Callable[[Array, int], Floats]] = {
    "pcm": lambda pcm, rate: to_float(pcm),
    "mulaw": partial(_apply_ffmpeg_codec, "pcm_mulaw"),
    "alaw": partial(_apply_ffmpeg_codec, "pcm_alaw"),
    "g726": partial(_apply_ffmpeg_codec, "g726", bit_rate=32000),
    "gsm": _apply_gsm,
    "amr": _apply_amr,
    "amr-7.4": partial(_apply_amr, bit_rate=7400),
    "amr-4.75": partial(_apply_amr, bit_rate=4750),
    "opus": partial(_apply_opus, bit_rate=12000),
    "opus-20": partial(_apply_opus, bit_rate=20000),
    "g722": partial(_apply_ffmpeg_codec, "g722", delay_samples=22),
    "ima-adpcm": partial(_apply_adpcm, subtype="IMA_ADPCM"),
    "ms-adpcm": partial(_apply_adpcm, subtype="MS_ADPCM"),
    "mp3": partial(
        _apply_ffmpeg_codec,
        "libmp3lame",
        bit_rate=64000,
        decoder_name="mp3",
        delay_samples=1105,
        compression_level="7",
    ),
    "aac": partial(
        _apply_ffmpeg_codec, "aac", bit_rate=64000, delay_samples=1024, aac_coder="fast"
    ),
}


def apply_codec(name: str, samples: Floats, rate: int = NARROWBAND_RATE) -> Floats:
    """Encode and decode a signal, keeping its length and alignment.

    Args:
        name: A key of `CODECS`.
        samples: One channel, with full scale at 1.
        rate: A sample rate that the codec supports, in Hz.

    Raises:
        EvovoxError: The codec is AMR, and sox is missing or lacks it.
    """
    return CODECS[name](_to_padded_pcm(samples, rate), rate)[: len(samples)]


def simulate_opus_file(samples: Floats, rate: int, bit_rate: int) -> Floats:
    """Encode a signal as Opus, and decode it at 48 kHz with FFmpeg's native decoder.

    That decoder's short resampling filter leaves a mirror image of the band's top quarter.

    Args:
        samples: One channel, with full scale at 1.
        rate: 8000 or 16000 Hz.
        bit_rate: In bits per second.
    """
    factor = FULLBAND_RATE // rate
    output = _apply_opus(_to_padded_pcm(samples, rate), rate, bit_rate, "opus", factor)
    return output[: len(samples) * factor]


def _to_padded_pcm(samples: Floats, rate: int) -> Array:
    return quantise(np.pad(samples, (0, round(_PADDING_S * rate))), 16)
