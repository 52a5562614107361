"""Plots of a study's results, in the manner of scikit-learn's displays."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from kernwright.fit.risk import AlphaPath
from kernwright.selection.credit import KernelFusion
from kernwright.selection.study import Study

_IN_SAMPLE, _HELD_OUT, _OTHER = "#d55e00", "#0072b2", "#777777"


class _Display:
    """After `plot`, `ax_` and `figure_` hold the drawing."""

    def plot(self, ax: Any = None) -> Self:
        """Draw on the matplotlib axes `ax`, or in a new figure."""
        if ax is None:
            import matplotlib.pyplot as plt  # Importing it chooses a backend, so it waits until now.

            _, ax = plt.subplots(layout="constrained")
        self._draw(ax)
        ax.legend()
        self.ax_, self.figure_ = ax, ax.figure
        return self

    def _draw(self, ax: Any) -> None:
        raise NotImplementedError


def _name_ticks(ax: Any, names: Any) -> np.ndarray:
    places = np.arange(len(names))
    ax.set_xticks(places, [str(name) for name in names], parse_math=False)
    return places


@dataclass(eq=False, repr=False)
class LedgerDisplay(_Display):
    """Each kernel's score on the support rows and on the query rows, with two standard errors."""

    ledger: pd.DataFrame  #: From `Study.ledger`, or an estimator's `ledger_`.

    @classmethod
    def from_study(cls, study: Study, kernels: Any, *, ax: Any = None, **options: Any) -> Self:
        """Plot `study.ledger(kernels, **options)`."""
        return cls(study.ledger(kernels, **options)).plot(ax)

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None) -> Self:
        """Plot a fitted estimator's ledger."""
        return cls(estimator.ledger_).plot(ax)

    def _draw(self, ax: Any) -> None:
        ledger = self.ledger
        marked = ledger.index[ledger["memorizing"]] if "memorizing" in ledger else ()
        places = _name_ticks(ax, [f"{k}\n(memorizing)" if k in marked else k for k in ledger.index])
        doubt = 2 * ledger["query_se"]
        ax.bar(places - 0.2, ledger["support"], 0.4, color=_IN_SAMPLE, label="support rows")
        ax.bar(places + 0.2, ledger["query"], 0.4, yerr=doubt, color=_HELD_OUT, label="query rows")
        ax.set(xlabel="kernel", ylabel="score")
        ax.margins(y=0.25)


@dataclass(eq=False, repr=False)
class AlphaPathDisplay(_Display):
    """The estimates of error along the ridge, each marked at its lowest. SURE is drawn with σ² added."""

    path: AlphaPath  #: From `Study.alpha_path`.

    @classmethod
    def from_study(cls, study: Study, kernel: Any, *, ax: Any = None, **options: Any) -> Self:
        """Plot `study.alpha_path(kernel, **options)`."""
        return cls(study.alpha_path(kernel, **options)).plot(ax)

    def _draw(self, ax: Any) -> None:
        table = self.path.table.assign(sure=self.path.table["sure"] + self.path.noise)
        styles = {
            "residual": ("in-sample residual", _IN_SAMPLE, ":"),
            "sure": ("SURE + σ²", _IN_SAMPLE, "--"),
            "gcv": ("GCV", _OTHER, "-."),
            "left_out": ("leave-one-out", _OTHER, "-"),
            "query": ("query rows", _HELD_OUT, "-"),
        }
        for column, (label, color, line) in styles.items():
            if column in table:
                lowest = [int(table[column].argmin())]
                ax.plot(table[column], line, color=color, label=label, marker="o", markevery=lowest)
        ax.set(xscale="log", xlabel="alpha", ylabel="mean squared error")


@dataclass(eq=False, repr=False)
class FusionDisplay(_Display):
    """The weights that each criterion gave the kernels, and the error that followed."""

    fusions: Mapping[str, KernelFusion]  #: From `Study.fuse`, under the name of each criterion.

    @classmethod
    def from_study(cls, study: Study, kernels: Any, *, ax: Any = None, **options: Any) -> Self:
        """Plot `study.fuse(kernels, **options)` by SURE and by query error."""
        return cls({by: study.fuse(kernels, criterion=by, **options) for by in ("sure", "query")}).plot(ax)

    def _draw(self, ax: Any) -> None:
        weights = pd.DataFrame({name: fusion.weights for name, fusion in self.fusions.items()})
        places, width = _name_ticks(ax, weights.index), 0.8 / len(self.fusions)
        for k, (name, fusion) in enumerate(self.fusions.items()):
            tested = not np.isnan(fusion.test_error)
            error = f"test RMSE {fusion.test_error:.3g}" if tested else f"query RMSE {fusion.query_error:.3g}"
            color = {"sure": _IN_SAMPLE, "query": _HELD_OUT}.get(name)
            middles = places - 0.4 + (k + 0.5) * width
            ax.bar(middles, weights[name], width, color=color, label=f"by {name}: {error}")
        ax.set(xlabel="kernel", ylabel="weight", ylim=(0, 1.25))


@dataclass(eq=False, repr=False)
class CapacityDisplay(_Display):
    """The error on the support rows and on the query rows along one axis, with the gap shaded."""

    capacity: pd.DataFrame  #: From `Study.capacity_map`.

    @classmethod
    def from_study(
        cls, study: Study, axis: Any, values: Any = None, *, ax: Any = None, **options: Any
    ) -> Self:
        """Plot `study.capacity_map(axis, values, **options)`."""
        return cls(study.capacity_map(axis, values, **options)).plot(ax)

    def _draw(self, ax: Any) -> None:
        table = self.capacity
        places = _name_ticks(ax, [f"{value}\n({count:,})" for value, count in table["parameters"].items()])
        support, query = table["support_error"], table["query_error"]
        ax.plot(places, support, "o-", color=_IN_SAMPLE, label="support rows")
        ax.plot(places, query, "o-", color=_HELD_OUT, label="query rows")
        ax.fill_between(places, support, query, color=_OTHER, alpha=0.15, label="gap")
        ax.set(xlabel=f"{table.index.name} (parameters)".replace("_", " "), ylabel="RMSE")
