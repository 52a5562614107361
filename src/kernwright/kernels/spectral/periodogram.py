"""Finding the periods with which the targets repeat along a column, however unevenly it is sampled."""

import math
from dataclasses import dataclass, replace

import numpy as np

from kernwright.data.rows.data import Data
from kernwright.kernels.encoding import Dense

_ROWS = 4_000
_COLUMNS = 40
_TARGETS = 3
_FEWEST_VALUES = 24
_FEWEST_CYCLES = 3.5  # A wave that repeats less often than this is just a curve.
_CYCLES_IN_ALL = 8_192  # Cycles searched along a date. The other columns share half as many.
_OVERSAMPLING = 4
_MOST_PEAKS = 8  # In one column.
_LEAST_SHARE = 0.01  # The least that a peak must explain, of the detrended variance.
_MOST_COVARIATES = 128
# A column is heaped at a period if the density of its values has a Fourier amplitude above this there.
_HEAPED = 0.15
_FALSE_ALARMS = 1e-4  # The family-wise false alarm probability for white noise, over the whole table.


@dataclass(frozen=True)
class Peak:
    """A wave along one feature."""

    feature: int
    frequency: float  # Cycles per unit of the feature.
    share: float  # Of the targets' variance.


@dataclass(frozen=True)
class Series:
    """The targets along one feature, which is rescaled to [0, 1]. Frequencies are cycles in that range."""

    feature: int
    span: float
    t: np.ndarray  # (n,) sorted
    y: np.ndarray  # (n, targets) standardized
    others: np.ndarray  # (n, targets) the linear effect of the other columns on y
    highest: int  # The most cycles that the values can show.
    dated: bool

    def detrended(self) -> tuple[np.ndarray, np.ndarray]:
        """A cubic's basis, (n, 4), and what the best cubic leaves of the targets."""
        basis = np.polynomial.legendre.legvander(2 * self.t - 1, 3)
        return basis, self.y - basis @ _coefficients(basis, self.y)

    def waves(self, frequency: float) -> np.ndarray:
        """A cosine and a sine, (n, 2)."""
        angle = 2 * np.pi * frequency * self.t
        return np.column_stack([np.cos(angle), np.sin(angle)])

    def power(self, residual: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Frequencies, and the periodogram |Σ r exp(-2πi f t)|² / n, whose mean for noise is its variance.

        Each row is shared between its two nearest points of a fine grid, so that one FFT serves any
        spacing (Press and Rybicki, 1989). O(n + highest × log highest).
        """
        size = 1 << math.ceil(math.log2(4 * self.highest))
        cell, part = np.divmod(self.t * size, 1)
        cell = cell.astype(np.intp)
        grids = [
            np.bincount(cell, r * (1 - part), size + 2) + np.bincount(cell + 1, r * part, size + 2)
            for r in residual.T
        ]
        spectrum = np.fft.rfft(grids, _OVERSAMPLING * size)[:, : _OVERSAMPLING * self.highest + 1]
        power = (spectrum.real**2 + spectrum.imag**2).mean(0) / len(self.t)
        return np.arange(len(power)) / _OVERSAMPLING, power


def series_of(data: Data) -> list[Series]:
    """The numbers that could show a period, dates first, on a sample of the rows and of a wide table."""
    order = np.random.default_rng(data.task.seed).permutation(len(data.features)).tolist()
    chosen = [j for role in ("trend", "value") for j in order if data.features[j].role == role]
    chosen = [j for j in chosen if not data.features[j].levels]
    if not chosen:
        return []
    rows = data.sample(min(_ROWS, max(500, 1_000_000 // max(1, data.x.shape[1]))))
    y = rows.y.numpy()
    if rows.labels is not None:
        y = y[:, np.argsort(-y.mean(0), kind="stable")[: max(1, y.shape[1] - 1)]]
    y = y[:, :_TARGETS] - y[0, :_TARGETS]
    y = (y - y.mean(0)) / np.where(y.std(0) > 0, y.std(0), 1)
    found: list[Series] = []
    z, source, slopes = _linear_effects(rows, y)
    explained = z @ slopes
    for j in chosen[: 4 * _COLUMNS]:
        dated = data.features[j].role == "trend"
        most = _CYCLES_IN_ALL if dated else max(128, _CYCLES_IN_ALL // 2 // len(chosen))
        others = explained - z[:, source == j] @ slopes[source == j]
        if series := _along(j, rows.x[:, j].numpy(), y, others, most, dated):
            if dated and len(rows) < len(data):  # A random sample resolves what the whole column does.
                whole = min(most, len(data.x[:, j].unique()) // 2)
                series = replace(series, highest=max(series.highest, whole))
            found.append(series)
        if len(found) == _COLUMNS:
            break
    return found


def _linear_effects(rows: Data, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The encoded columns most correlated with `y`, the feature of each, and their ridge coefficients."""
    dense = Dense.fit(rows.with_task(scale=True))
    z, source = dense(rows.x).numpy(), dense.feature.numpy()
    z = z - z.mean(0)
    telling = np.square(z.T @ y).sum(1) / (np.square(z).sum(0) + 1e-12)
    # Regressing on a date's own cyclic features would remove its seasonality.
    ranked = [k for k in np.argsort(-telling) if rows.features[source[k]].role != "cycle"]
    kept = ranked[: min(_MOST_COVARIATES, len(z) // 10)]
    z = z[:, kept]
    return z, source[kept], np.linalg.solve(z.T @ z + np.eye(len(kept)), z.T @ y)


def _along(
    feature: int, x: np.ndarray, y: np.ndarray, others: np.ndarray, most: int, dated: bool
) -> Series | None:
    order = np.argsort(x)[: np.count_nonzero(~np.isnan(x))]
    if len(order) < _FEWEST_VALUES:
        return None
    # Drop outliers, which would squeeze the other values into a fraction of the range.
    low, high = x[order[[len(order) // 20, -1 - len(order) // 20]]]
    order = order[np.abs(x[order] - (low + high) / 2) <= high - low]
    x = x[order]
    distinct = int(np.count_nonzero(np.diff(x))) + 1
    if distinct < _FEWEST_VALUES:
        return None
    span = float(x[-1] - x[0])
    return Series(feature, span, (x - x[0]) / span, y[order], others[order], min(most, distinct // 2), dated)


def find_periods(data: Data) -> list[Peak]:
    """The significant periodogram peaks that no trend or staircase explains, strongest first."""
    candidates = series_of(data)
    threshold = math.log(max(1, sum(series.highest for series in candidates)) * 2 / _FALSE_ALARMS)
    peaks = []
    for series in candidates:
        found = _prewhiten(series, threshold)
        # Other columns can mask a season but can also be proxies for it, so regress them out only on failure.
        if not found and np.var(alone := series.y - series.others) < 0.8 * np.var(series.y):
            found = _prewhiten(replace(series, y=alone), threshold)
        peaks += found
    return sorted(peaks, key=lambda peak: -peak.share)


def tallest_peaks(data: Data, count: int) -> list[Peak]:
    """The `count` highest local maxima of the columns' periodograms, whether or not they are noise."""
    peaks = []
    for series in series_of(data):
        frequency, power = series.power(series.detrended()[1])
        tops = 1 + np.flatnonzero((power[1:-1] > power[:-2]) & (power[1:-1] >= power[2:]))
        peaks += [
            Peak(series.feature, float(frequency[k] / series.span), float(2 * power[k] / len(series.t)))
            for k in tops[np.argsort(-power[tops])[:count]]
        ]
    return sorted(peaks, key=lambda peak: -peak.share)[:count]


def random_peaks(data: Data, count: int, share: float) -> list[Peak]:
    """`count` frequencies drawn evenly from those that the columns can show."""
    rng, candidates = np.random.default_rng(data.task.seed), series_of(data)
    chosen = [candidates[k % len(candidates)] for k in range(count if candidates else 0)]
    return [Peak(series.feature, rng.uniform(1, series.highest) / series.span, share) for series in chosen]


def _coefficients(basis: np.ndarray, y: np.ndarray) -> np.ndarray:
    # At the Nyquist frequency the sine vanishes, so the normal equations need a touch of ridge.
    return np.linalg.solve(basis.T @ basis + 1e-9 * len(y) * np.eye(basis.shape[1]), basis.T @ y)


def _prewhiten(series: Series, threshold: float) -> list[Peak]:
    """Iterative prewhitening: fit and subtract the strongest sinusoid, for as long as one is significant."""
    basis, residual = series.detrended()
    least = max(_LEAST_SHARE * np.mean(residual**2), 1e-8)
    frequencies, power = series.power(residual)
    peaks: list[Peak] = []
    while len(peaks) < _MOST_PEAKS:
        floor = max(float(np.mean(residual**2)), 1e-12)
        clear = power > 0.4 * threshold * np.maximum(floor, _noise_floor(frequencies, power))
        clear &= frequencies >= _FEWEST_CYCLES
        if not clear.any():
            break
        frequency = _refine_frequency(series, basis, float(frequencies[np.argmax(power * clear)]))
        wider = np.hstack([basis, series.waves(frequency)])
        coef = _coefficients(wider, series.y)
        rest, wave = series.y - wider @ coef, wider[:, -2:] @ coef[-2:]
        share = float(np.mean(residual**2) - np.mean(rest**2))
        _, power = series.power(rest)
        # Steps, bumps and drifts raise a whole band of frequencies, where a period raises one.
        away = np.abs(frequencies - frequency)
        around = power[(away >= 1) & (away <= np.clip(frequency / 2, 2.5, 20))].mean()
        if share < least or share * len(rest) / 2 < threshold * max(np.mean(rest**2), around):
            break
        if not peaks and (
            not _repeats(series, frequency, wave, rest)
            or _heaped(series, frequency)
            or _is_staircase(series, frequency, coef[-2:], float(np.mean(rest**2)) + share / 5)
        ):
            break
        peaks.append(Peak(series.feature, frequency / series.span, share))
        basis, residual = wider, rest
    return peaks


def _noise_floor(frequencies: np.ndarray, power: np.ndarray) -> np.ndarray:
    """The noise floor: each octave's median power, scaled to the mean of an exponential distribution."""
    edges = _OVERSAMPLING << np.arange(1, max(3, math.ceil(math.log2(frequencies[-1])) + 1))
    starts = edges[edges < 0.8 * len(power)]
    medians = [np.sort(band)[len(band) // 2] for band in np.split(power, starts)[1:]]
    return np.interp(frequencies, 1.4 * starts / _OVERSAMPLING, medians) / math.log(2)


def _refine_frequency(series: Series, basis: np.ndarray, frequency: float) -> float:
    """Gauss-Newton steps from a grid point to the frequency with the least squared error."""
    for _ in range(2):
        waves = series.waves(frequency)
        coef = _coefficients(np.hstack([basis, waves, waves * (series.t[:, None] - 0.5)]), series.y)
        a, b, da, db = coef[-4:]
        step = (da @ b - db @ a) / (2 * np.pi * (a @ a + b @ b) + 1e-300)
        frequency += float(np.clip(step, -0.25, 0.25))
    return frequency


def _repeats(series: Series, frequency: float, wave: np.ndarray, rest: np.ndarray) -> bool:
    """Whether the wave runs through the whole column."""
    cycles = np.bincount((series.t * frequency).astype(np.intp)) / len(series.t)
    if 1 / (cycles @ cycles) < _FEWEST_CYCLES - 0.5:
        return False
    thirds = zip(np.array_split(wave, 3), np.array_split(wave + rest, 3), strict=True)
    return all(np.vdot(own, seen) >= 0.3 * np.vdot(own, own) for own, seen in thirds)


def _heaped(series: Series, frequency: float) -> bool:
    """Whether values are heaped (rounded) at about this period, which aliases any slow trend to it."""
    # Dates heap at real seasons, such as opening hours. Low frequencies only reflect the values' density.
    if series.dated or frequency < 12:
        return False
    _, occurrence = series.power(np.ones((len(series.t), 1)))
    nearby = occurrence[round(_OVERSAMPLING * (frequency - 2)) : round(_OVERSAMPLING * (frequency + 2)) + 1]
    return bool(nearby.max() > max(12, _HEAPED**2 * len(series.t)))


def _is_staircase(series: Series, frequency: float, coef: np.ndarray, error: float) -> bool:
    """Whether a staircase with a step per cycle errs by less than `error`: it mimics a trend plus a wave."""
    cosine, sine = coef[:, np.argmax(np.square(coef).sum(0))]
    for steepest in (0, 0.5):  # The steps lie where the wave rises fastest, or where it falls fastest.
        tread = (series.t * frequency + math.atan2(cosine, sine) / (2 * np.pi) + steepest + 1).astype(np.intp)
        counts = np.bincount(tread).clip(min=1)
        missed = np.mean([(y - (np.bincount(tread, y) / counts)[tread]) ** 2 for y in series.y.T])
        # Each level spends a degree of freedom, and would fit a lone row exactly.
        if missed < error * (1 - len(np.unique(tread)) / len(tread)):
            return True
    return False
