"""Made-up tasks to train the in-context network on. No real table enters them.

An observed table has hidden causes, columns that show them imperfectly, and a target that depends on either.
`experiments.py` makes the other kind of task, whose rows someone chose.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

REDRAWS = 12  # A query row's noise is drawn this often, so that its loss is nearly the expected one.


@dataclass(frozen=True)
class Task:
    """The support rows come first."""

    x: np.ndarray  # (rows, d) numbers, codes and NaN
    levels: list[int]  # For each column: 0 for a number
    y: np.ndarray  # (REDRAWS, rows, t) values, or one-hot classes
    classes: bool
    weight: np.ndarray | None
    groups: np.ndarray | None


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def pick(rng: Generator, chances: dict):
    odds = np.array(list(chances.values()))
    return list(chances)[rng.choice(len(odds), p=odds / odds.sum())]


def standard(x: np.ndarray) -> np.ndarray:
    return (x - x.mean(0)) / (x.std(0) + 1e-9)


def perceptron(rng: Generator, h: np.ndarray, outputs: int) -> np.ndarray:
    for width in rng.integers(2, 20, rng.integers(1, 4)):
        bend = (np.tanh, np.tanh, np.abs, np.sin, lambda v: np.logaddexp(0, 2 * v) / 2)[rng.integers(5)]
        h = bend(h @ rng.normal(size=(h.shape[1], width)) + rng.normal(size=width) / 2) * (2 / width) ** 0.5
    return h @ rng.normal(size=(h.shape[1], outputs))


def _curves(rng: Generator, x: np.ndarray) -> np.ndarray:
    """A curve of each column: straight, saturating, kinked, stepped or wavy."""
    d, at = x.shape[1], x[rng.integers(len(x), size=x.shape[1]), np.arange(x.shape[1])]
    shapes = [
        x,
        np.tanh((x - at) * rng.uniform(0.5, 3, d)),
        np.maximum((x - at) * rng.choice([-1, 1], d), 0),
        x > at,
        (x - at).clip(-3, 3) ** 2,
        np.sin(x * np.exp(rng.uniform(-0.7, 1.7, d)) + at),
    ]
    shares = rng.gamma(
        np.array([0.6, 0.6, 0.3, 0.15, 0.15, 0.15])[:, None] * rng.gamma(1.5, size=(6, 1)), size=(6, d)
    )
    return standard(sum(share * standard(shape) for share, shape in zip(shares + 1e-6, shapes, strict=True)))


def signal(rng: Generator, x: np.ndarray, outputs: int) -> np.ndarray:
    """A blend of mechanisms, on columns of unequal weight: (rows, outputs)."""
    n, d = x.shape
    weight = rng.gamma(log_uniform(rng, 0.12, 4), size=d) + 1e-9
    weight /= np.linalg.norm(weight)
    chance = weight / weight.sum()

    def slopes(size: int) -> np.ndarray:
        return rng.normal(size=(size, outputs))

    def lines() -> np.ndarray:
        return (x * weight) @ slopes(d)

    def contrasts() -> np.ndarray:  # What matters is how correlated columns differ.
        sizes, axes = np.linalg.eigh(x[:, :64].T @ x[:, :64] / n)
        white = x[:, :64] @ (axes * (sizes.clip(0) + 1e-4) ** -rng.uniform(0.25, 0.5)) @ axes.T
        return _curves(rng, standard((white * weight[:64]) @ slopes(min(d, 64))))

    def curves() -> np.ndarray:
        return (_curves(rng, x) * weight) @ slopes(d)

    def network() -> np.ndarray:
        return perceptron(rng, x * weight * log_uniform(rng, 0.6, 3), outputs)

    def products() -> np.ndarray:
        count = rng.integers(1, 8)
        first, second = (
            _curves(rng, x[:, rng.choice(d, count, p=chance)]) + rng.normal(size=count) for _ in "ab"
        )
        return (first * second) @ slopes(count)

    def trees() -> np.ndarray:
        out, soft = np.zeros((n, outputs)), rng.random() < 0.3
        for _ in range(int(log_uniform(rng, 1, 16))):
            inside = np.ones(n)
            for j in rng.choice(d, rng.integers(1, 5), p=chance):
                gap = (x[:, j] - x[rng.integers(n), j]) * rng.choice([-1, 1])
                inside = inside * ((1 + np.tanh(4 * gap)) / 2 if soft else gap >= 0)
                out += inside[:, None] * slopes(1) * rng.uniform(0, 1) ** 2
        return out

    def rules() -> np.ndarray:  # A few hard thresholds decide, as in a diagnosis or a lending policy.
        out = np.zeros((n, outputs))
        for _ in range(rng.integers(1, 4)):
            columns = x[:, rng.choice(d, rng.integers(1, 4), p=chance)] * rng.choice([-1, 1])
            cuts = [np.quantile(column, rng.uniform(0.15, 0.9)) for column in columns.T]
            out += (columns >= cuts).all(1)[:, None] * (1 + np.abs(slopes(1))) * np.sign(slopes(1))
        return out

    def terrain() -> np.ndarray:  # A rough map over a few columns, as prices are over places.
        place = x[:, rng.choice(d, min(d, rng.integers(1, 5)), replace=False, p=chance)]
        waves = rng.normal(size=(place.shape[1], 48)) / rng.gamma(log_uniform(rng, 0.6, 4), size=48) ** 0.5
        return np.cos(place @ waves * log_uniform(rng, 0.5, 3) + rng.uniform(0, 7, 48)) @ slopes(48)

    makers: dict[Callable[[], np.ndarray], float] = {
        lines: 0.3, contrasts: 0.1, curves: 0.45, network: 0.35, products: 0.2, trees: 0.25, terrain: 0.13,
    }  # fmt: skip
    shares = rng.dirichlet(np.array(list(makers.values())) * log_uniform(rng, 0.4, 2.5))
    if rng.random() < 0.06:
        return standard(standard(rules()) + log_uniform(rng, 0.02, 0.5) * standard(curves()))
    return standard(
        sum(s**0.5 * standard(make()) for s, make in zip(shares, makers, strict=True) if s > 0.003)
    )


def _hidden(rng: Generator, rows: int, d: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Columns as real numbers, the causes behind them, and each row's cluster."""
    k, clusters = int(log_uniform(rng, 1.5, min(d, 16) + 1)), int(log_uniform(rng, 3, 80))
    cluster = rng.choice(clusters, rows, p=rng.dirichlet(np.full(clusters, 3.0)))
    causes = rng.normal(size=(rows, k))
    kind = pick(rng, {"apart": 0.16, "factors": 0.32, "clusters": 0.22, "chain": 0.3 * (d < 80)})
    if kind == "apart":
        x = standard(rng.uniform(size=(rows, d)) if rng.random() < 0.5 else rng.normal(size=(rows, d)))
        return x, x, cluster
    if kind == "chain":  # Each column follows from a few earlier ones.
        x, noise = rng.normal(size=(rows, d)), log_uniform(rng, 0.15, 2.5)
        for j in range(1, d):
            parents = x[:, rng.integers(j, size=rng.integers(1, 4))]
            made = (
                parents[:, 0] * (parents[:, -1] + 1)
                if rng.random() < 0.15
                else parents @ rng.normal(size=parents.shape[1])
            )
            x[:, j] = standard(standard(made.clip(-6, 6)) + x[:, j] * noise * np.exp(rng.normal()))
        return x, x + rng.normal(size=x.shape) * rng.uniform(0, 0.5), cluster
    if kind == "clusters":
        causes *= np.exp(rng.normal(size=(clusters, k)) * 0.4)[cluster]
        causes = standard(causes + rng.normal(size=(clusters, k))[cluster] * log_uniform(rng, 0.7, 5))
    loadings = (
        rng.normal(size=(k, d)) * rng.gamma(log_uniform(rng, 0.2, 3), size=(k, d)) * rng.gamma(2, size=(k, 1))
    )
    x = standard(causes @ loadings)
    if rng.random() < 0.45:
        x = standard(x + standard(perceptron(rng, causes, d)) * rng.uniform(0.2, 1.5))
    noise = (log_uniform(rng, 0.07, 2.5) if rng.random() < 0.9 else 0.02) * np.exp(0.7 * rng.normal(size=d))
    return standard(x + rng.normal(size=(rows, d)) * noise), causes, cluster


def _category(rng: Generator, v: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Codes, commonest first, and the number by which each row's level acts."""
    count = int(log_uniform(rng, 2, 9) if rng.random() < 0.84 else log_uniform(rng, 9, 400))
    edges = np.quantile(v, rng.dirichlet(np.full(count, log_uniform(rng, 0.5, 6))).cumsum()[:-1].clip(0, 1))
    code = np.searchsorted(edges, v)
    effect = standard(code * 1.0) * rng.uniform(0, 1.5) + rng.normal(size=count)[code]
    return np.argsort(np.argsort(-np.bincount(code), kind="stable"))[code], effect


def _observed(rng: Generator, x: np.ndarray) -> tuple[np.ndarray, list[int], np.ndarray]:
    """The columns as a table would hold them, their counts of levels, and the numbers that act."""
    shapes: list[Callable[[np.ndarray], np.ndarray]] = [
        lambda v: v,
        lambda v: np.exp(rng.uniform(0.3, 1.5) * v.clip(-4, 4)),
        lambda v: np.tanh(v * rng.uniform(0.5, 2)),
        lambda v: np.round(v * rng.uniform(0.6, 4)),
        lambda v: (v > rng.normal()) * 1.0,
        lambda v: (v - rng.normal()).clip(0) ** rng.uniform(1, 2.5),
        lambda v: np.floor(np.exp(v.clip(-4, 4) * rng.uniform(0.5, 1.2) + rng.normal())),
    ]
    plain, wide = rng.random() < 0.25, x.shape[1] > 80
    odds = rng.dirichlet(np.array([2, 1, 0.4, 1, 1, 0.6, 0.6]) * (0.1 if wide else 0.8))
    categories = 0 if plain or wide else rng.uniform(-0.35, 0.85) / max(1, x.shape[1] / 25)
    gaps, wild = rng.random() < 0.22 and not wide, rng.random() < 0.1
    shown, acting, levels = x.copy(), x.copy(), [0] * x.shape[1]
    for j, v in enumerate(x.T):
        if rng.random() < categories:
            shown[:, j], acting[:, j] = _category(rng, v)
            levels[j] = int(shown[:, j].max()) + 1
            continue
        shown[:, j] = v if plain else shapes[rng.choice(len(shapes), p=odds)](v)
        if rng.random() < 0.7:
            acting[:, j] = shown[:, j] if rng.random() < 0.6 else np.log1p(shown[:, j] - shown[:, j].min())
        if wild and rng.random() < 0.3:
            shown[rng.random(len(v)) < 0.01, j] *= 30
        if gaps and rng.random() < 0.4:
            missing = v * rng.normal() + rng.normal(size=len(v)) > rng.uniform(0.3, 2.5)
            shown[missing, j] = np.nan
            acting[missing, j] += rng.normal() * (rng.random() < 0.5)
    return shown, levels, standard(standard(acting).clip(-6, 6))


def _values(rng: Generator, f: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Numeric targets: (REDRAWS, rows, t)."""
    noise = log_uniform(rng, 0.3, 3) if rng.random() < 0.6 else log_uniform(rng, 0.006, 0.5)
    draws = rng.standard_t(rng.choice([4, 8, 40]), size=(REDRAWS, *f.shape)) * scale
    y = ((f + noise * draws) / np.hypot(1, noise)).clip(-4.5, 4.5)
    power, cut = rng.uniform(0.2, 1.0), rng.normal() * 0.7
    kinds = {"plain": 0.42, "skewed": 0.27, "count": 0.08, "floor": 0.07, "bounded": 0.08, "grades": 0.08}
    match pick(rng, kinds):
        case "skewed":
            return np.exp(power * y.clip(max=3.5))
        case "count":
            return rng.poisson(np.exp(power * y.clip(max=3.5) + rng.uniform(0, 3))) * 1.0
        case "floor":
            return (y - cut).clip(0) ** (1 + power)
        case "bounded":
            return np.tanh((y - cut) * 2.5 * power)
        case "grades":
            return np.round(y * (0.6 + power))
    return y


def _amounts(
    rng: Generator, x: np.ndarray, shown: np.ndarray, levels: list[int], f: np.ndarray
) -> np.ndarray:
    """Turn most numbers in `shown` into amounts that grow with one size; add or multiply some."""
    chosen = np.flatnonzero((np.array(levels) == 0) & (rng.random(len(levels)) < 0.8))
    size = rng.normal(size=(len(x), 1)) * rng.uniform(0, 1.1)
    amounts = np.exp(
        (size * rng.uniform(0.3, 1, len(chosen)) + x[:, chosen] * rng.uniform(0.15, 1, len(chosen))).clip(
            -5, 4
        )
    )
    if rng.random() < 0.3:
        amounts = rng.poisson(amounts * np.exp(rng.uniform(0, 4, len(chosen)))) + 0.5
    shown[:, chosen] = np.where(np.isnan(shown[:, chosen]), np.nan, amounts)
    amounts, share = amounts / amounts.mean(0), rng.gamma(log_uniform(rng, 0.15, 2), size=len(chosen)) + 1e-9
    share *= np.where(rng.random(len(chosen)) < 0.15, -0.7, 1) / share.sum()
    total = amounts @ share if rng.random() < 0.6 else np.exp(np.log(amounts) @ share)
    noise, rest = (
        log_uniform(rng, 0.02, 0.7) * rng.normal(size=(REDRAWS, *f.shape)),
        log_uniform(rng, 0.01, 0.5) * f,
    )
    if rng.random() < 0.5 and len(chosen):
        return total[:, None] * np.exp(noise + rest.clip(-2, 2))
    return total[:, None] + (noise + rest) * (total.std() + 0.1)


def _classes(rng: Generator, f: np.ndarray, scale: np.ndarray, count: int) -> np.ndarray:
    """Labels: (REDRAWS, rows). One column of `f` is cut into grades; of several, the largest wins."""
    noise = log_uniform(rng, 0.35, 2.5) if rng.random() < 0.62 else log_uniform(rng, 0.02, 0.4)
    shape = (REDRAWS, *f.shape)
    if f.shape[1] > 1:
        return (
            f + rng.normal(size=count) * rng.uniform(0, 0.7) + 0.7 * noise * rng.gumbel(size=shape)
        ).argmax(2)
    y = (f + 0.6 * noise * scale * rng.logistic(size=shape))[..., 0]
    shares = rng.dirichlet(np.full(count, 3.0)).cumsum()[:-1] if count > 2 else [log_uniform(rng, 0.03, 0.7)]
    return np.searchsorted(np.quantile(y[0], shares), y)


def _near_duplicates(rng: Generator, x: np.ndarray, causes: np.ndarray) -> np.ndarray:
    """Overwrite some rows with slightly changed copies of others. Returns an effect that copies share."""
    rows, d = x.shape
    source = np.arange(rows)
    copied = rng.random(rows) < rng.uniform(0.2, 0.8)
    copied[0] = False
    source[copied] = rng.choice(np.flatnonzero(~copied), copied.sum())
    changed = (rng.random(d) < rng.uniform(0, 0.8)) * log_uniform(rng, 0.01, 0.4)
    causes[:] = causes[source]
    x[:] = x[source] + rng.normal(size=x.shape) * changed
    return rng.normal(size=(rows, 1))[source] * log_uniform(rng, 0.3, 2)


def observed_table(rng: Generator, n: int, query: int, classes: bool = False) -> Task:
    """A task of `n` support rows and `query` more."""
    rows = n + query
    d = int(log_uniform(rng, 2.5, 30) if rng.random() < 0.8 else log_uniform(rng, 20, 70))
    d = int(log_uniform(rng, 80, 400)) if n < 300 and rng.random() < 0.025 else d
    x, causes, cluster = _hidden(rng, rows, d)
    groups = None
    if rng.random() < 0.14:  # Rows of one subject share some columns, and an effect.
        subjects = max(12, int(n / log_uniform(rng, 2, 20)))
        subject, shared = rng.integers(subjects, size=rows), rng.random(d) < rng.uniform(0.1, 0.9)
        if rng.random() < 0.5:
            subject[n:] = n + rng.integers(query // 2, size=query)
            groups = subject
        x[:, shared] = x[subject][:, shared]
        effect = rng.normal(size=(rows, 1))[subject] * rng.uniform(0, 0.8)
    else:
        effect = np.zeros((rows, 1))
    if groups is None and rng.random() < 0.08:
        effect = effect + _near_duplicates(rng, x, causes)
    shown, levels, acting = _observed(rng, x)

    counts = {2: 0.37, int(log_uniform(rng, 3, 11)): 0.145, int(rng.integers(11, 27)): 0.025}
    count = pick(rng, counts) if classes else 0
    outputs = count if count > 2 and rng.random() < 0.8 else 1
    outputs = int(rng.integers(2, 7)) if not count and rng.random() < 0.04 else outputs
    f = signal(rng, causes if rng.random() < 0.22 else acting, outputs) + effect * rng.normal(size=outputs)
    scale = (
        np.exp(acting[:, [rng.integers(d)]].clip(-2, 2) * 0.5) if rng.random() < 0.2 else np.ones((rows, 1))
    )
    weight = None
    if rng.random() < 0.06:
        weight = np.exp(rng.normal(size=rows) * rng.uniform(0.3, 1.2))
        scale = scale / weight[:, None] ** rng.choice([0, 0.5])
    if not count:
        y = _amounts(rng, x, shown, levels, f) if rng.random() < 0.16 else _values(rng, f, scale)
        if rng.random() < 0.04 and groups is None:  # Some rows stand twice, target and all.
            copies = np.flatnonzero(rng.random(rows) < 0.2)
            originals = rng.integers(n, size=len(copies))
            shown[copies], y[:, copies] = shown[originals], y[0, originals]
        return Task(shown, levels, y, False, weight, groups)
    labels = _classes(rng, f, scale, count)
    if causes.shape[1] <= 16 and rng.random() < (0.85 if count > 2 else 0.35) and _apart(x, cluster):
        labels = np.where(rng.random(labels.shape) < rng.uniform(-0.1, 0.1), labels, cluster % count)
    return Task(shown, levels, np.eye(count)[labels], True, weight, groups)


def _apart(x: np.ndarray, cluster: np.ndarray) -> bool:
    """Whether the clusters show in the columns, so that they can serve as classes."""
    sums = np.zeros((cluster.max() + 1, x.shape[1]))
    np.add.at(sums, cluster, x)
    explained = (sums**2 / np.bincount(cluster).clip(1)[:, None]).sum(0) - len(sums)
    return bool(explained.mean() > 0.1 * len(x))
