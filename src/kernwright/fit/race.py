"""Racing the candidates of a large table on a sample, so that only those that could earn weight go on."""

import logging
from dataclasses import replace

import torch

from kernwright.data.rows.data import Data
from kernwright.fit.candidate import Candidate
from kernwright.fit.plan import Plan
from kernwright.fit.scoring import fuse, scorer_for
from kernwright.fit.trials import FoldRows, run_trials
from kernwright.losses import loss_for
from kernwright.model import Fold
from kernwright.model.ledger import STOPPED, Entry
from kernwright.runtime.progress import watching

log = logging.getLogger("kernwright")

_RACED_FROM = 12_000  # Support rows. With fewer, a heat costs about as much as it saves.
_SHARE = 1 / 12  # Of them, in a heat.
_FEWEST_ROWS = 3_000
_JUDGES = 5_000
_STEPS = 0.3  # Of a candidate's gradient steps.
_PROMISING = 0.1  # The weight in a heat from which a candidate goes on.
_WITHIN_REACH = 1.15  # Times the fused error. Trees gain most from further rows, and cost least.
_WORTH_SOLVING = 0.99  # The fused error over that of the trees alone.


def race(data: Data, plan: Plan, folds: list[Fold]) -> tuple[Plan, list[Entry]]:
    """The plan without the candidates that lost, and their lines of the ledger.

    The heat is run and judged on support rows alone, so no query label has a say in who goes on.
    """
    runners = [each for each in plan.candidates if each.shipped and not each.kernel.reference]
    free = folds[0].support[~torch.isin(folds[0].support, torch.cat([fold.query for fold in folds]))]
    if not plan.chosen or len(runners) < 2 or len(free) < _RACED_FROM or (heat := _heat(data, free)) is None:
        return plan, []
    log.info("Racing %s candidates on %s support rows", len(runners), f"{len(heat.support):,}")
    rows, loss = FoldRows.of(data, heat, 1_000), loss_for(data)
    with watching():  # A heat's steps are too short to count toward the time left.
        trials = run_trials([each.hurried(_STEPS) for each in runners], [rows], width=plan.width)
    outputs = {name: output for [trial] in trials for name, output in trial.outputs.items()}
    scorer = scorer_for([rows], loss)
    fused = fuse(list(outputs.values()), scorer, loss.baseline(rows.support))
    note = f"{STOPPED} after {len(heat.support):,} rows; scored on {len(heat.query):,} other support rows"
    lines = {
        name: scorer.entry(
            name, fused.on_sample[k], fused.on_query[k], float(fused.fusion.weights[k]), note=note
        )
        for k, name in enumerate(outputs)
    }
    error = scorer.entry("", fused.on_sample[-1], fused.on_query[-1]).error
    lost = _losers(runners, lines, error)
    stopped = [
        replace(lines[name], weight=0.0, solver=by.label)
        for each in lost
        for name, by in each.solvers.items()
    ]
    return replace(plan, candidates=[each for each in plan.candidates if each not in lost]), stopped


def _heat(data: Data, free: torch.Tensor) -> Fold | None:
    """A sample of the `free` rows to learn on, and others, held out as query rows would be, to judge on."""
    rows = replace(data, x=data.x[:, :0]).take(free)
    judges = _JUDGES * (1 if loss_for(rows).common(rows) is None else 4)
    kept, held = rows.holdout(judges)
    size = max(_FEWEST_ROWS, round(_SHARE * len(free)))
    return Fold(free[kept], free[held]).sampled(size, judges, data.generator()) if len(held) else None


def _losers(runners: list[Candidate], lines: dict[str, Entry], fused_error: float) -> list[Candidate]:
    """Trees that are far behind, and kernels that earn little weight or add next to nothing to the trees."""

    def error(each: Candidate) -> float:
        return min(lines[name].error for name in each.solvers)

    trees = [each for each in runners if each.kernel.grows_trees]
    going = [each for each in trees if error(each) <= _WITHIN_REACH * fused_error]
    if all(fused_error < _WORTH_SOLVING * error(each) for each in going):
        going += [each for each in runners if sum(lines[name].weight for name in each.solvers) >= _PROMISING]
    return [each for each in runners if each not in going]
