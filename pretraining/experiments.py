"""Made-up tasks whose rows someone chose: designed experiments, simulators, and optimizers' campaigns."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator
from scipy.spatial.distance import cdist
from tasks import REDRAWS, Task, log_uniform, perceptron, pick, signal, standard

CANDIDATES = 400  # The rows that an optimizer chooses among, beyond those that it takes.


def _design(rng: Generator, rows: int, d: int) -> tuple[np.ndarray, list[int], np.ndarray]:
    """The columns of a design, their counts of levels, and the numbers in [0, 1] by which they act."""
    kind = pick(rng, {"box": 0.45, "grid": 0.25, "screen": 0.22, "mixture": 0.08 * (d > 2)})
    acting, levels = rng.uniform(size=(rows, d)), [0] * d
    if kind == "mixture":
        acting = rng.dirichlet(np.full(d, log_uniform(rng, 0.4, 2)), rows)
    shown = acting.copy()
    for j in range(d if kind in ("grid", "screen") else 0):
        if kind == "screen" and rng.random() < 0.7:  # A choice among reagents, each with its own effect.
            levels[j] = int(log_uniform(rng, 2.5, 25))
            shown[:, j] = rng.integers(levels[j], size=rows)
            acting[:, j] = rng.uniform(size=levels[j])[shown[:, j].astype(int)]
        else:
            steps = int(log_uniform(rng, 2, 12))
            shown[:, j] = acting[:, j] = rng.integers(steps, size=rows) / (steps - 1)
    logarithmic = (np.array(levels) == 0) & (rng.random(d) < 0.1)
    shown[:, logarithmic] = np.exp(shown[:, logarithmic] * rng.uniform(1, 5))
    return shown, levels, acting


def _response(rng: Generator, u: np.ndarray) -> np.ndarray:
    """A response surface over the unit cube: (rows, 1)."""
    d, x = u.shape[1], standard(u)
    weight = rng.gamma(log_uniform(rng, 0.4, 5), size=d) + 1e-6
    weight /= np.linalg.norm(weight)
    match pick(
        rng, {"law": 0.18, "peaks": 0.2, "polynomial": 0.17, "waves": 0.17, "yield": 0.13, "any": 0.15}
    ):
        case "law":  # A ratio of sums of products of powers, as in physics.
            logs = np.log(1 + u * rng.gamma(1, 1.5, d))
            terms = np.exp(logs @ (rng.normal(size=(d, 4)) * weight[:, None] * 2).round(1))
            return terms[:, :2].sum(1, keepdims=True) / (terms[:, 2:] @ rng.uniform(size=(2, 1)) + 0.3)
        case "peaks":
            count = rng.integers(1, 6)
            sharpness = rng.gamma(1.5, size=(count, d)) * weight * log_uniform(rng, 3, 25) / d**0.5
            gaps = (u[:, None] - rng.uniform(size=(count, d))) ** 2
            return np.exp(-(gaps * sharpness).sum(2)) @ rng.uniform(0.3, 1, (count, 1))
        case "polynomial":
            first, second, third = standard((x * weight) @ rng.normal(size=(d, 3))).T
            bowl = ((x - rng.normal(size=d) * 0.7) ** 2) @ weight
            terms = np.c_[first, bowl, first * second, (third + 0.4 * x[:, 0] ** 2) ** 2]
            return standard(terms) @ (rng.normal(size=(4, 1)) * rng.gamma(1, size=(4, 1)))
        case "waves":  # A draw from a Gaussian process with an RBF kernel.
            frequencies = rng.normal(size=(d, 64)) * weight[:, None] * log_uniform(rng, 0.4, 2)
            return np.cos(x @ frequencies + rng.uniform(0, 7, 64)) @ rng.normal(size=(64, 1))
        case "yield":  # Every factor must be right, so most runs give little.
            drive = standard(signal(rng, x, 1) + rng.uniform(0, 0.7) * standard(perceptron(rng, x, 1)))
            return 1 / (1 + np.exp(-(drive - rng.uniform(-0.3, 1.2)) * rng.uniform(1, 4)))
    return signal(rng, x, 1)


def experiment(rng: Generator, n: int, query: int) -> Task:
    """A designed experiment or a simulator, with `n` support rows and `query` more."""
    shown, levels, acting = _design(rng, n + query, int(log_uniform(rng, 1.6, 13)))
    f = standard(_response(rng, acting))
    noise = log_uniform(rng, 0.03, 0.7) if rng.random() < 0.55 else 0.0
    if rng.random() < 0.3:
        noise = noise * (0.3 + 0.4 * (f - f.min()).clip(max=5))
    y = rng.choice([-1, 1], p=[0.3, 0.7]) * (f + noise * rng.normal(size=(REDRAWS, *f.shape)))
    return Task(shown, levels, y, False, None, None)


def campaign(rng: Generator, task: Task, n: int) -> Task:
    """Keep as support the `n` rows that an optimizer would run, of the task's first `n + CANDIDATES`.

    The optimizer takes batches by the upper confidence bound of a Gaussian process with a fixed kernel.
    """
    pool = n + CANDIDATES
    columns = [
        np.eye(count)[column.astype(int)] if count else standard(np.nan_to_num(column))[:, None]
        for column, count in zip(task.x[:pool].T, task.levels, strict=True)
    ]
    points, y = np.hstack(columns), task.y[0, :pool, 0] * rng.choice([-1, 1], p=[0.3, 0.7])
    gram = np.exp(-cdist(points, points) / (len(columns) ** 0.5 * log_uniform(rng, 0.7, 3)))
    run, daring = list(range(max(3, int(n * rng.uniform(0.1, 0.5))))), rng.uniform(0, 2)
    while len(run) < n:
        weights = np.linalg.solve(gram[np.ix_(run, run)] + 0.05 * np.eye(len(run)), gram[run])
        bound = standard(y[run]) @ weights + daring * (1 - (weights * gram[run]).sum(0)).clip(0) ** 0.5
        bound[run] = -np.inf
        run += list(np.argsort(-bound)[: min(n - len(run), max(3, n // 10))])
    kept = np.r_[run, pool : len(task.x)]
    weight, groups = (None if v is None else v[kept] for v in (task.weight, task.groups))
    return replace(task, x=task.x[kept], y=task.y[:, kept], weight=weight, groups=groups)
