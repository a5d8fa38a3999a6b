"""Intervals and tests over objects. All are seeded, so the same scores always give the same figures."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import stats

RESAMPLES = 9999
_SEED = 0
_BATCH = 500

Key = TypeVar("Key")
Samples = Mapping[Key, Sequence[float]]  # column → a value for each object


def bootstrap_intervals(samples: Samples[Key]) -> dict[Key, tuple[float, float]]:
    """The 95% percentile interval of each mean. A single object, or an infinite value, gives none."""
    usable = {key: values for key, values in samples.items() if len(values) > 1 and np.isfinite(values).all()}
    return _for_each_size(usable, _intervals)


def permutation_p_values(differences: Samples[Key]) -> dict[Key, float]:
    """Two-sided paired tests of a zero mean, by flipping signs; exact for up to 13 objects."""
    return _for_each_size(differences, _p_values)


def holm(p_values: Mapping[str, float]) -> dict[str, float]:
    """Holm's step-down correction, which holds the chance of any false positive among the tests to the level."""
    adjusted, floor = {}, 0.0
    for rank, key in enumerate(sorted(p_values, key=p_values.__getitem__)):
        adjusted[key] = floor = min(1.0, max(floor, (len(p_values) - rank) * p_values[key]))
    return adjusted


def _for_each_size(samples: Samples[Key], compute: Callable[[NDArray[np.float64]], Sequence[Any]]) -> dict[Key, Any]:
    """Columns with equally many objects share their resamples, which is where the time goes."""
    results: dict[Key, Any] = {}
    for size in {len(values) for values in samples.values()}:
        keys = [key for key, values in samples.items() if len(values) == size]
        results.update(zip(keys, compute(np.array([samples[key] for key in keys], dtype=float)), strict=True))
    return results


def _intervals(values: NDArray[np.float64]) -> list[tuple[float, float]]:
    """`values` is (columns, objects)."""
    count = values.shape[1]

    def means(picks: NDArray[np.int64], axis: int) -> NDArray[np.float64]:
        # How often each resample drew each object, so that one product gives every column's means.
        slots = picks + np.arange(0, picks.size, count).reshape(*picks.shape[:-1], 1)
        draws = np.bincount(slots.ravel(), minlength=picks.size).reshape(picks.shape)
        return values @ draws.T / count

    low, high = stats.bootstrap(
        (np.arange(count),), means, n_resamples=RESAMPLES, batch=_BATCH, method="percentile", rng=_SEED
    ).confidence_interval
    return list(zip(low.tolist(), high.tolist(), strict=True))


def _p_values(differences: NDArray[np.float64]) -> list[float]:
    """`differences` is (columns, objects)."""
    if differences.shape[1] == 1:
        return [1.0] * len(differences)
    # Resamples as large as the observed sum count against it, so identical methods get 1 and not 0.
    return stats.permutation_test(
        (np.ones(differences.shape[1]),),
        lambda signs, axis: np.abs(signs @ differences.T),
        permutation_type="samples",
        alternative="greater",
        vectorized=True,
        n_resamples=RESAMPLES,
        batch=_BATCH,
        rng=_SEED,
    ).pvalue.tolist()
