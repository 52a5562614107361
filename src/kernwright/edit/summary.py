"""What a model keeps in place of its rows, so that intervals, familiarity and drift outlive them."""

from dataclasses import replace

from torch import Tensor

from kernwright.data.columns.payloads import withheld
from kernwright.data.rows.data import Data
from kernwright.fit.trends import edges_of
from kernwright.model import Model
from kernwright.model.outline import Outline, schema_rows
from kernwright.monitor.watch import Watch
from kernwright.uncertainty.conformal import ruler_on
from kernwright.uncertainty.familiarity import row_free_gauge

_OUTLINED = 4_000


def summarized(model: Model, seen: Data, held: Data, raw: Tensor | None = None) -> Model:
    """`model` without its rows, and with quantiles, ranges and held-out scores in their place.

    `seen` are the training rows. `held` are rows whose labels the machines never saw, or else `raw` gives
    held-out raw predictions for them.
    """
    bare = replace(model, training=None, summaries={}, edges=model.edges and edges_of(model, seen))
    summaries: dict[str, object] = {
        "gauge": row_free_gauge(bare, seen, held.x),
        "outline": Outline.fit(withheld(schema_rows(model, seen.sample(_OUTLINED)), model.schema.features)),
    }
    summaries["watch"] = Watch.fit(replace(bare, summaries=summaries), seen)
    if not model.loss.censored:  # A log hazard has no error to put an interval on.
        summaries["ruler"] = ruler_on(bare, held, raw, seen)
    return replace(bare, summaries=summaries)
