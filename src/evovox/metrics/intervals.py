"""Means and rates with 95% confidence intervals, where results cluster by speaker."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from evovox.arrays import Array, Floats

_RESAMPLE_COUNT = 2000
_TAIL_PROBABILITY = 0.025  # on each side of the interval
_RELATIVE_TOLERANCE = 1e-9  # a smaller standard error is floating-point rounding
PERCENT_BOUNDS = (0.0, 100.0)

# "mean", and the interval's "low" and "high", which are None where the sample supports none.
Interval = dict[str, float | None]
Values = Sequence[float] | Floats
Bounds = tuple[float, float]


class _ClusteredMean(NamedTuple):
    mean: float
    standard_error: float  # 0 for one group, or for groups with equal means
    group_totals: Array
    group_weights: Array

    @property
    def group_count(self) -> int:
        return len(self.group_weights)


def _compute_clustered_mean(
    values: Values, groups: Sequence[str], weights: Values | None
) -> _ClusteredMean:
    _, group_indices = np.unique(groups, return_inverse=True)
    samples = np.asarray(values, float)
    sample_weights = np.ones(len(samples)) if weights is None else np.asarray(weights, float)
    group_weights = np.bincount(group_indices, sample_weights)
    group_totals = np.bincount(group_indices, sample_weights * samples)[group_weights > 0]
    group_weights = group_weights[group_weights > 0]
    mean = float(group_totals.sum() / group_weights.sum())
    residuals = (group_totals - mean * group_weights) / group_weights.sum()
    group_count = len(residuals)
    standard_error = float(np.sqrt(group_count / max(group_count - 1, 1) * residuals @ residuals))
    if standard_error <= _RELATIVE_TOLERANCE * np.abs(samples).max():
        standard_error = 0.0
    return _ClusteredMean(mean, standard_error, group_totals, group_weights)


def _compute_t_quantile(sample_count: float) -> float:
    from scipy import stats

    return float(stats.t.isf(_TAIL_PROBABILITY, sample_count - 1))


def compute_t_interval(
    values: Values,
    groups: Sequence[str],
    weights: Values | None = None,
    bounds: Bounds | None = None,
) -> Interval:
    """Estimate a weighted mean, with Student's t interval on the groups' totals.

    Args:
        values: One finite value for each sample.
        groups: Each sample's group, such as its speaker. Groups are taken as independent.
        weights: Each sample's weight. The default is 1.
        bounds: The lowest and highest possible value. They give an interval to groups with equal
            means, whose variance cannot be estimated.

    Returns:
        The interval. Its limits are None for one group, and for equal means without `bounds`.
    """
    estimate = _compute_clustered_mean(values, groups, weights)
    mean = estimate.mean
    if estimate.standard_error:
        margin = _compute_t_quantile(estimate.group_count) * estimate.standard_error
        return {"mean": mean, "low": mean - margin, "high": mean + margin}
    if estimate.group_count < 2 or bounds is None:
        return {"mean": mean, "low": None, "high": None}
    # Clopper-Pearson limit for 0 of n: this fraction of all groups may lie at either bound.
    unseen_fraction = 1 - _TAIL_PROBABILITY ** (1 / estimate.group_count)
    low, high = (mean + unseen_fraction * (bound - mean) for bound in bounds)
    return {"mean": mean, "low": low, "high": high}


def compute_bootstrap_interval(
    values: Values,
    groups: Sequence[str],
    weights: Values | None = None,
    bounds: Bounds | None = None,
) -> Interval:
    """Estimate a weighted mean, with a percentile interval from resampling whole groups.

    Percentiles follow a skewed distribution, but are too narrow for few groups, so the interval
    is widened to contain Student's. It is then clipped to `bounds`. The arguments and the result
    are those of `compute_t_interval`.
    """
    interval = compute_t_interval(values, groups, weights, bounds)
    if interval["low"] is None or interval["high"] is None:
        return interval
    estimate = _compute_clustered_mean(values, groups, weights)
    group_count = estimate.group_count
    indices = np.random.default_rng(0).integers(group_count, size=(_RESAMPLE_COUNT, group_count))
    means = estimate.group_totals[indices].sum(axis=1) / estimate.group_weights[indices].sum(axis=1)
    low, high = np.quantile(means, [_TAIL_PROBABILITY, 1 - _TAIL_PROBABILITY])
    limits = [min(low, interval["low"]), max(high, interval["high"])]
    low, high = np.clip(limits, *(bounds or (-np.inf, np.inf))).tolist()
    return {"mean": estimate.mean, "low": low, "high": high}


def estimate_rate(
    rates_pct: Values, groups: Sequence[str], trial_counts: Values | None = None
) -> Interval:
    """Estimate a rate in per cent, with Korn and Graubard's binomial interval for clustered data.

    This is the Clopper-Pearson interval at an effective trial count, which the variance between
    groups and a small number of groups both reduce. With 0 events in 3 trials it is [0, 70.8].

    Args:
        rates_pct: Each sample's events per 100 trials. Insertions can take a word error rate
            above 100, and then the upper limit can exceed 100 too.
        groups: Each sample's group, such as its speaker. If there is only one, the samples are
            taken as independent, and the interval holds for that group alone.
        trial_counts: Each sample's number of trials, such as its words. The default is 1.

    Returns:
        The interval in per cent. Its limits are None for a single sample.
    """
    from scipy import stats

    if len(set(groups)) == 1:
        groups = list(map(str, range(len(groups))))
    estimate = _compute_clustered_mean(rates_pct, groups, trial_counts)
    if estimate.group_count < 2:
        return {"mean": estimate.mean, "low": None, "high": None}
    full_scale = max(100.0, float(np.max(rates_pct)))
    proportion = min(estimate.mean / full_scale, 1.0)
    trial_count = float(estimate.group_weights.sum())
    effective_count = trial_count
    if estimate.standard_error:
        variance = (estimate.standard_error / full_scale) ** 2
        effective_count = min(proportion * (1 - proportion) / variance, trial_count)
    quantile_ratio = _compute_t_quantile(trial_count) / _compute_t_quantile(estimate.group_count)
    effective_count *= quantile_ratio**2
    event_count = proportion * effective_count
    non_event_count = effective_count - event_count
    tail = _TAIL_PROBABILITY
    low = stats.beta.ppf(tail, event_count, non_event_count + 1) if event_count else 0.0
    high = stats.beta.isf(tail, event_count + 1, non_event_count) if non_event_count else 1.0
    if full_scale > 100:  # the highest observed rate is no upper bound
        margin = _compute_t_quantile(estimate.group_count) * estimate.standard_error
        high = max(high, proportion + margin / full_scale)
    return {"mean": estimate.mean, "low": full_scale * float(low), "high": full_scale * float(high)}


def is_significant_gain(gain: Interval, group_count: int) -> bool:
    """Test whether a paired difference is positive, at the level of the intervals.

    Args:
        gain: The result of `compute_t_interval` for the differences.
        group_count: The number of groups behind it.

    Returns:
        Whether the interval lies above zero. Equal differences in all groups have no interval, so
        the sign test decides, which needs six groups.
    """
    if gain["low"] is not None:
        return gain["low"] > 0
    return (gain["mean"] or 0) > 0 and 0.5**group_count < _TAIL_PROBABILITY


def select_independent_groups(
    speakers: list[str], files: list[str], min_group_count: int = 4
) -> list[str]:
    """Label each clip by the coarsest grouping that has enough groups: speaker, file or index.

    Args:
        speakers: Each clip's speaker.
        files: Each clip's file.
        min_group_count: The number of distinct labels that a grouping needs.
    """
    for labels in (speakers, files):
        if len(set(labels)) >= min_group_count:
            return labels
    return list(map(str, range(len(files))))


def format_interval(interval: Interval, decimals: int = 2, signed: bool = False) -> str:
    """Format an interval as "mean [low, high]", or as its mean if it has no limits.

    Args:
        interval: The estimate.
        decimals: The number of decimal places.
        signed: Whether positive numbers get a plus sign.
    """
    mean, low, high = (interval[name] for name in ("mean", "low", "high"))
    spec = f"{'+' if signed else ''}.{decimals}f"
    return f"{mean:{spec}}" if low is None else f"{mean:{spec}} [{low:{spec}}, {high:{spec}}]"
