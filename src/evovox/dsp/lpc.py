"""Linear predictive coding (LPC), vectorised over frames."""

import numpy as np

from evovox.arrays import Floats


def fit_all_pole_model(spectra: Floats, order: int) -> tuple[Floats, Floats]:
    """Fit an all-pole model to each frame by the Levinson-Durbin recursion.

    Args:
        spectra: Power spectra of shape (frames, bins), from 0 Hz to the Nyquist frequency.
        order: The number of poles.

    Returns:
        The (frames, order + 1) polynomials, which start with 1, and the (frames,) residual powers.
    """
    autocorrelation = np.fft.irfft(spectra.astype(float))[:, : order + 1]
    residual_power = autocorrelation[:, 0] * (1 + 1e-9) + 1e-30
    polynomials = np.zeros_like(autocorrelation)
    polynomials[:, 0] = 1
    for i in range(1, order + 1):
        reflection = -(polynomials[:, :i] * autocorrelation[:, i:0:-1]).sum(axis=1) / residual_power
        polynomials[:, 1 : i + 1] += reflection[:, None] * polynomials[:, i - 1 :: -1]
        residual_power = residual_power * (1 - reflection**2)
    return polynomials, residual_power


def lpc_to_cepstra(polynomials: Floats, count: int) -> Floats:
    """Convert (frames, order + 1) `polynomials` to the cepstral coefficients 1 to `count`."""
    coefficients = np.pad(polynomials, ((0, 0), (0, count)))
    cepstra = -coefficients[:, : count + 1]
    for n in range(2, count + 1):
        cepstra[:, n] -= (cepstra[:, 1:n] * coefficients[:, n - 1 : 0 : -1]) @ np.arange(1, n) / n
    return cepstra[:, 1:]
