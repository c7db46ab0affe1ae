"""Fitting of the classical methods of thesis chapter 2, as models for the runtime.

All but the two neural networks are special cases of `GaussianMixtureNetwork`.
"""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge
from sklearn.mixture import GaussianMixture

from evovox.arrays import Floats, Ints, Tensors
from evovox.bandwidth.baselines.neural import fit_cepstral_network, fit_spline_network
from evovox.bandwidth.baselines.training_frames import (
    TrainingFrames,
    build_classical_config,
    extract_training_frames,
)
from evovox.bandwidth.model_file import Model
from evovox.bandwidth.models.config import ClassicalExcitation
from evovox.bandwidth.models.thesis.classical import (
    CLASSICAL_FEATURES,
    ClassicalFeatures,
    GaussianMixtureNetwork,
)
from evovox.bandwidth.models.thesis.transforms import Folding, Rectification
from evovox.bandwidth.training.validation import SimulatedCall
from evovox.jit.buffers import get_field_slice

_CODEWORD_COUNT = 64
_BLENDED_CODEWORD_COUNT = 4
_GMM_COMPONENT_COUNT = 12
_HMM_STATE_COUNT = 24
_MIN_FRAMES_PER_STATE = 150
_COVARIANCE_REGULARISER = 1e-2
_VOICING_WEIGHT = 20  # in the codeword distance; large enough to exclude the other codebook

_Fitter = Callable[[TrainingFrames], tuple[Any, Tensors]]  # returns a gain network and its tensors


def _limit_state_count(state_count: int, frame_count: int) -> int:
    return max(1, min(state_count, frame_count // _MIN_FRAMES_PER_STATE))


def _cluster_rows(rows: Floats, max_cluster_count: int) -> Ints:
    cluster_count = _limit_state_count(max_cluster_count, len(rows))
    return KMeans(cluster_count, random_state=0).fit_predict(rows)


def _build_mixture_tensors(
    means: Floats, covariances: Floats, priors: Floats, slopes: Floats, offsets: Floats
) -> Tensors:
    """Each state has a Gaussian over the features, and an affine map to the control points."""
    whitening = np.linalg.inv(np.linalg.cholesky(covariances))
    return {
        "transitions": np.tile(priors, (len(priors), 1)),
        "log_scales": np.linalg.slogdet(whitening)[1],
        "whitening": np.concatenate([whitening, -whitening @ means[..., None]], axis=2),
        "maps": np.concatenate([slopes, offsets[..., None]], axis=2),
    }


def _build_affine_tensors(slope: Floats, offset: Floats) -> Tensors:
    feature_count = slope.shape[1]
    gaussian = np.zeros((1, feature_count)), np.eye(feature_count)[None], np.ones(1)
    return _build_mixture_tensors(*gaussian, slope[None], offset[None])


def _fit_classes(frames: TrainingFrames, labels: Ints, *, spherical: bool = False) -> Tensors:
    """Fit a Gaussian and a constant filter to each class."""
    masks = [labels == label for label in np.unique(labels)]
    feature_count = frames.x.shape[1]
    means = np.array([frames.x[mask].mean(axis=0) for mask in masks])
    if spherical:
        covariances = np.tile(np.eye(feature_count), (len(masks), 1, 1))
        priors = np.ones(len(masks))
    else:
        covariances = np.array([np.cov(frames.x[mask].T, ddof=0) for mask in masks])
        covariances += _COVARIANCE_REGULARISER * np.eye(feature_count)
        priors = np.sum(masks, axis=1) / len(labels)
    filters = np.array([np.median(frames.y[mask], axis=0) for mask in masks])
    slopes = np.zeros((*filters.shape, feature_count))
    return _build_mixture_tensors(means, covariances, priors, slopes, filters)


def _fit_fixed_filter(frames: TrainingFrames) -> Tensors:
    return _fit_classes(frames, np.zeros(len(frames.x), int))


def _fit_zero_crossing_gain(frames: TrainingFrames) -> Tensors:
    slope = np.zeros((frames.y.shape[1], frames.x.shape[1]))
    column = get_field_slice("zero_crossings", CLASSICAL_FEATURES).start
    slope[:, column] = np.polyfit(frames.x[:, column], frames.y.mean(axis=1), 1)[0]
    return _build_affine_tensors(slope, np.median(frames.y - frames.x @ slope.T, axis=0))


def _fit_three_classes(frames: TrainingFrames) -> Tensors:
    """Voiced, stop and sibilant. For lack of phone labels, the original's high band decides."""
    is_sibilant = (frames.y.mean(axis=1) > 0.4) & (frames.get_feature("gradient_index") > 0)
    is_stop = (frames.level_db < -25) | (frames.get_feature("energy_ratio") > 2)
    return _fit_classes(frames, np.where(is_sibilant, 2, is_stop))


def _fit_linear_map(frames: TrainingFrames) -> Tensors:
    regression = Ridge().fit(frames.x, frames.y)
    return _build_affine_tensors(regression.coef_, regression.intercept_)


def _fit_codebook(frames: TrainingFrames) -> Tensors:
    return _fit_classes(frames, _cluster_rows(frames.x, _CODEWORD_COUNT), spherical=True)


def _fit_adaptive_codebook(frames: TrainingFrames) -> Tensors:
    """Epps and Holmes (thesis 2.2.3): one codebook for voiced frames, and one for unvoiced."""
    is_voiced = frames.get_feature("is_voiced") > 0
    labels = np.zeros(len(frames.x), int)
    for codebook_index, mask in enumerate((is_voiced, ~is_voiced)):
        if mask.any():
            codewords = _cluster_rows(frames.x[mask], _CODEWORD_COUNT // 2)
            labels[mask] = codebook_index * _CODEWORD_COUNT + codewords
    tensors = _fit_classes(frames, labels, spherical=True)
    tensors["whitening"][:, -1] *= _VOICING_WEIGHT
    return tensors


def _fit_gaussian_mixture(frames: TrainingFrames) -> Tensors:
    """Model features and controls jointly. Each component's map is its conditional mean."""
    feature_count = frames.x.shape[1]
    mixture = GaussianMixture(
        _limit_state_count(_GMM_COMPONENT_COUNT, len(frames.x)),
        reg_covar=_COVARIANCE_REGULARISER,
        max_iter=30,
        random_state=0,
    ).fit(np.hstack([frames.x, frames.y]))
    means = mixture.means_[:, :feature_count]
    covariances = mixture.covariances_[:, :feature_count, :feature_count]
    slopes = mixture.covariances_[:, feature_count:, :feature_count] @ np.linalg.inv(covariances)
    offsets = mixture.means_[:, feature_count:] - (slopes @ means[..., None])[..., 0]
    return _build_mixture_tensors(means, covariances, mixture.weights_, slopes, offsets)


def _fit_hidden_markov_model(frames: TrainingFrames) -> Tensors:
    """Jax and Vary: the states are the codewords of the high band."""
    labels = np.unique(_cluster_rows(frames.y, _HMM_STATE_COUNT), return_inverse=True)[1]
    transition_counts = np.full((labels.max() + 1,) * 2, 0.5)
    np.add.at(transition_counts, (labels[:-1], labels[1:]), 1)
    transitions = transition_counts / transition_counts.sum(axis=1, keepdims=True)
    return _fit_classes(frames, labels) | {"transitions": transitions}


def _make_fitter(
    fit_tensors: Callable[[TrainingFrames], Tensors],
    blended_count: int = 1,
    input_count: int = ClassicalFeatures.size,
) -> _Fitter:
    """The counts are those of `GaussianMixtureNetwork`, where a `blended_count` of 0 means all."""

    def fit_network(frames: TrainingFrames) -> tuple[GaussianMixtureNetwork, Tensors]:
        tensors = fit_tensors(replace(frames, x=frames.x[:, :input_count]))
        return GaussianMixtureNetwork(len(tensors["maps"]), blended_count, input_count), tensors

    return fit_network


CLASSICAL_METHODS: dict[str, tuple[ClassicalExcitation, _Fitter]] = {
    "folding, fixed filter": (Folding(), _make_fitter(_fit_fixed_filter)),
    "rectifier, zero-crossing gain": (Rectification(), _make_fitter(_fit_zero_crossing_gain)),
    "folding, three classes": (Folding(), _make_fitter(_fit_three_classes)),
    "linear map": (Folding(), _make_fitter(_fit_linear_map)),
    "codebook": (Folding(), _make_fitter(_fit_codebook)),
    "adaptive codebook": (
        Folding(),
        # The extra input is the voicing flag.
        _make_fitter(_fit_adaptive_codebook, _BLENDED_CODEWORD_COUNT, ClassicalFeatures.size + 1),
    ),
    "Gaussian mixture": (Folding(), _make_fitter(_fit_gaussian_mixture, blended_count=0)),
    "hidden Markov model": (Folding(), _make_fitter(_fit_hidden_markov_model, blended_count=0)),
    "spline network": (Rectification(), fit_spline_network),
    "cepstral network": (Folding(), fit_cepstral_network),
}


def fit_classical_methods(calls: list[SimulatedCall], channel_name: str) -> dict[str, Model]:
    """Fit each of `CLASSICAL_METHODS` to `calls` through the telephone channel `channel_name`."""
    frames_by_excitation = {
        excitation: extract_training_frames(calls, channel_name, excitation)
        for excitation in {excitation for excitation, _ in CLASSICAL_METHODS.values()}
    }
    models = {}
    for name, (excitation, fit_network) in CLASSICAL_METHODS.items():
        frames = frames_by_excitation[excitation]
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            gain_network, tensors = fit_network(frames)
        config = build_classical_config(excitation, gain_network)
        models[name] = Model(config, tensors | frames.normalisation)
    return models
