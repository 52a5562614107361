"""Taking the rows out of a model. Summaries take their place, for intervals, familiarity and drift."""

from dataclasses import replace

import torch

from kernwright.data.columns.levels import COMMON
from kernwright.data.columns.payloads import withheld
from kernwright.data.rows.anonymity import aggregated_targets, microaggregated, without_copies
from kernwright.data.rows.data import Data
from kernwright.expansions import LearnedCenters
from kernwright.expansions.centers import locate
from kernwright.fit.assembly import finished
from kernwright.fit.trends import edges_of
from kernwright.model import Machine, Model
from kernwright.model.outline import Outline, schema_rows
from kernwright.monitor.reference import DriftReference
from kernwright.uncertainty.conformal import CALIBRATOR, from_held_out
from kernwright.uncertainty.familiarity import NoveltyScore

_OUTLINED = 4_000


def dropping_rows(model: Model) -> Model:
    """Given row-free machines, drop the training rows and all that depends on fewer than five of them."""
    model, kept = model.with_variants(()), model.kept  # Without rows it cannot tell who is familiar.
    counted, y = without_copies(kept.solved), aggregated_targets(kept.data)

    def anonymous(machine: Machine) -> Machine:
        expansion = machine.expansion
        if isinstance(expansion, LearnedCenters):
            expansion = replace(expansion, places=locate(expansion.kernel, expansion.centers, kept.solved))
        return machine.with_expansion(expansion.without_traces(counted, COMMON)).held_near(y)

    encoder = model.encoder.without_traces(counted, COMMON)
    model = replace(model, machines=tuple(map(anonymous, model.machines)), encoder=encoder)
    if model.loss.censored:  # The baseline hazard would reveal the rows' event times.
        told = replace(kept.data, y=torch.cat([y[:, :1], kept.data.y[:, 1:]], 1))
        model = finished(replace(model, training=replace(kept, data=told)))
    elif model.loss.quantile is not None:  # A quantile is one row's target.
        model = replace(model, baseline=model.loss.baseline(replace(kept.data, y=y)))
    return summarized(model, kept.data)


def summarized(model: Model, seen: Data) -> Model:
    """`model` without its rows, and with quantiles, ranges and held-out scores in their place.

    `seen` are the training rows.
    """
    shown = microaggregated(seen)
    bare = replace(model, training=None, summaries={}, edges=model.edges and edges_of(model, shown))
    summaries: dict[str, object] = {
        "gauge": NoveltyScore.fit(bare, seen, keep_rows=False),
        "outline": Outline.fit(withheld(schema_rows(model, shown.sample(_OUTLINED)), model.schema.features)),
    }
    summaries["watch"] = DriftReference.fit(replace(bare, summaries=summaries), shown)
    if not model.loss.censored:  # A log hazard has no error to put an interval on.
        summaries[CALIBRATOR] = from_held_out(model, bare, shown)
    return replace(bare, summaries=summaries)
