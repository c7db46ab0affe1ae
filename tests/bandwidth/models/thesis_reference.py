"""The thesis' chapter 4 in plain NumPy, one genome at a time: an oracle and a speed baseline."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.interpolate import CubicSpline

FRAME_SAMPLES = 98
HOP_SAMPLES = 80
OVERLAP_SAMPLES = FRAME_SAMPLES - HOP_SAMPLES
KNOTS_HZ = [4000, 4600, 5200, 5900, 6700, 7600, 8000]
SUBBAND_EDGES_HZ = [300, 1400, 2500, 3250, 3850]


def _make_window(upsampling_factor):
    positions = np.linspace(0, 1, OVERLAP_SAMPLES * upsampling_factor + 1)
    ramp = np.sin(np.pi / 2 * np.sin(np.pi / 2 * positions) ** 2)
    flat_top = np.ones((HOP_SAMPLES - OVERLAP_SAMPLES) * upsampling_factor)
    return np.concatenate([ramp[:-1], flat_top, ramp[:0:-1]])


def analyse_frames(samples):
    """Return each frame's spectrum, the same without its DC offset, and its seven features."""
    window = _make_window(1)
    padded_samples = np.pad(samples.astype(float), (OVERLAP_SAMPLES, 2 * FRAME_SAMPLES))
    frames = sliding_window_view(padded_samples, FRAME_SAMPLES)[::HOP_SAMPLES] * window
    x = frames - frames.sum(axis=1, keepdims=True) * window / window.sum()
    energy = (x**2).sum(axis=1) + 1e-24
    slope = np.diff(x)
    reversals = np.abs(np.diff(np.sign(slope))) / 2
    spectra = np.fft.rfft(x) / FRAME_SAMPLES
    edges = np.array(SUBBAND_EDGES_HZ) * FRAME_SAMPLES // 8000 + 1
    subbands = np.add.reduceat(np.abs(spectra) + 1e-12, edges, axis=1)[:, :4] / np.diff(edges)
    decay = 0.9977 ** np.arange(len(x))
    peak = np.maximum.accumulate(subbands.max(axis=1) / decay) * decay
    features = np.column_stack(
        [
            0.1 * (reversals * np.abs(slope[:, 1:])).sum(axis=1) / np.sqrt(energy),  # eq. 4.8
            (np.diff(x, 2) ** 2).sum(axis=1) / energy,  # eq. 4.9
            np.clip(np.diff(np.log10(energy), prepend=np.log10(energy[0])), -3, 3),  # eq. 4.10
            20 * np.log10(subbands / peak[:, None] + 1e-4),  # eq. 4.11
        ]
    )
    return np.fft.rfft(frames) / FRAME_SAMPLES, spectra, features


def expand_signal(
    samples, genome, mean, scale, hidden_count=5, feedback_count=2, transform="folding"
):
    """Expand 8 kHz `samples` to 16 kHz with the recurrent network whose weights are `genome`."""
    passband, spectra, features = analyse_frames(samples)
    split_index = hidden_count * (8 + feedback_count)
    hidden_weights = genome[:split_index].reshape(hidden_count, -1)
    output_weights = genome[split_index:].reshape(-1, 1 + hidden_count)
    feedback = np.zeros(feedback_count)
    gains_db = np.zeros((len(features), len(KNOTS_HZ)))
    gains_db[:, -1] = -60
    for inputs, frame_gains_db in zip((features - mean) * scale, gains_db, strict=True):
        hidden = np.tanh(hidden_weights @ np.concatenate([[1], inputs, feedback]))
        outputs = output_weights @ np.append(1, hidden)
        feedback = np.tanh(outputs[:feedback_count])
        frame_gains_db[1:-1] = 20 * outputs[feedback_count:]
    spline = CubicSpline(KNOTS_HZ, gains_db, axis=1, bc_type="natural")
    curves_db = spline(np.arange(50, 98) * 8000 / FRAME_SAMPLES)
    excitation = spectra[:, 48:0:-1].conj() if transform == "folding" else spectra[:, 1:49]
    passband[:, -1] /= 2
    high_band = excitation * 10 ** (np.minimum(curves_db, 39.955) / 20)
    frames = np.fft.irfft(np.hstack([passband, high_band]), 2 * FRAME_SAMPLES)
    output = np.zeros(2 * (len(frames) * HOP_SAMPLES + FRAME_SAMPLES))
    for index, frame in enumerate(frames * 2 * FRAME_SAMPLES * _make_window(2)):
        output[2 * HOP_SAMPLES * index :][: 2 * FRAME_SAMPLES] += frame
    return output[2 * OVERLAP_SAMPLES :][: 2 * len(samples)]


def compute_objective(original, expanded, objective_type, low_hz=4100, high_hz=7700, scale=1000):
    """Compute eq. 4.5 or 4.6, averaged over frames as in eq. 4.7."""
    frequencies_hz = np.arange(129) * 62.5
    if objective_type == "spectral":
        weights = (frequencies_hz >= low_hz) & (frequencies_hz <= high_hz)
    else:
        corners_hz = [low_hz, low_hz + 500, high_hz - 500, high_hz]
        weights = np.sin(np.pi / 2 * np.interp(frequencies_hz, corners_hz, [0, 1, 1, 0])) ** 2

    def compute_magnitudes(samples):
        frames = sliding_window_view(np.pad(samples, 128, "reflect"), 256)[::112]
        return np.abs(np.fft.rfft(frames * np.hanning(257)[:-1])) * scale * weights

    target, estimate = compute_magnitudes(original), compute_magnitudes(expanded)
    if objective_type == "spectral":
        return np.mean((np.log10(1 + target) - np.log10(1 + estimate)) ** 2)
    cepstra = [np.fft.irfft(np.log(1 + magnitudes))[:, :35] for magnitudes in (target, estimate)]
    return np.sum((cepstra[0] - cepstra[1]) ** 2, axis=1).mean()
