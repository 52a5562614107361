"""A column for what free text predicts, so that every member can combine it with the other columns."""

from dataclasses import replace

import torch
from torch import Tensor

from kernwright.data.columns.kinds import Feature
from kernwright.data.columns.levels import COMMON
from kernwright.data.rows.data import Data
from kernwright.expansions.centers import KernelExpansion
from kernwright.expansions.terms import TermExpansion
from kernwright.fit import tuning
from kernwright.fit.trials import FoldRows
from kernwright.kernels import Words
from kernwright.kernels.descent import Schedule
from kernwright.kernels.labels import narrowed
from kernwright.losses import loss_for
from kernwright.model.encoder import TextScore, appended, cross_fitting_parts
from kernwright.solvers.conjugate_gradient import ConjugateGradient

_MOST_OUTPUTS = 8
_PARTS = 5
_RIDGE_FACTORS = (1, 2.5, 6, 15)  # A batch shares too few words to teach a whole table's ridge.


def with_text_score(rows: FoldRows) -> FoldRows:
    """The fold with its texts' score. No row's own label enters its score.

    As in target encoding, a support row is scored from other parts of the support rows, and a query row from
    them all. The score for new rows comes from every row of the fold.
    """
    features = rows.data.features
    prose = {feature.column for feature in features if feature.role == "text"}
    carriers = [j for j, feature in enumerate(features) if feature.payload and feature.column in prose]
    if not carriers or rows.n_support < tuning.DERIVED_FROM:
        return rows
    texts = loss_for(rows.data).working(narrowed(rows.data, carriers))
    binary = texts.labels is not None and texts.y.shape[1] == 2  # The second class then tells of both.
    outputs = torch.arange(int(binary), min(texts.y.shape[1], _MOST_OUTPUTS))
    support, kernel = texts.take(slice(rows.n_support)), Words(min_rows=COMMON, products=False).double()
    kernel.prepare(support)
    ridge = kernel.fit(support, Schedule())

    def regression(known: Data, ridge: float) -> TermExpansion:
        known = replace(known, y=known.y[:, outputs], labels=None)
        solved = ConjugateGradient(tol=1e-2, max_iter=2_000, rank=0).solve(kernel, known, ridge).expansion
        assert isinstance(solved, KernelExpansion)
        # Without the intercept, a part's score says nothing of the labels that the part lacks.
        return TermExpansion(0 * solved.intercept, kernel, kernel.slopes(solved.embedded, solved.dual_coef))

    part = cross_fitting_parts(support) % _PARTS
    if len(part.unique()) < 2:
        return rows

    def predicted(own: Tensor, ridge: float) -> Tensor:
        return regression(support.take(~own), ridge)(support.x[own])

    first = part == part[0]
    truth = (support.y - support.mean())[first][:, outputs]
    ridge *= min(_RIDGE_FACTORS, key=lambda k: float((predicted(first, k * ridge) - truth).square().sum()))
    scores = regression(support, ridge)(texts.x)
    for own in (part == k for k in part.unique()):
        scores[: len(support)][own] = predicted(own, ridge)
    named = [Feature(f"text score {int(t)}", features[carriers[0]].column, role="mean") for t in outputs]
    added = replace(rows.encoder, text=TextScore(tuple(carriers), regression(texts, ridge)))
    return replace(rows, data=appended(rows.data, scores, named), encoder=added)
