"""How the parts of older model files become today's. No other module knows of an old name.

A migration takes a part's decoded fields, and returns today's name and fields. It runs on files of versions 1
and 2.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import pandas as pd
import torch
from torch import nn

from kernwright.data.rows.data import Task
from kernwright.losses.cox import Cox
from kernwright.losses.huber import Huber
from kernwright.losses.quantile import Quantile
from kernwright.losses.tweedie import Tweedie
from kernwright.model import Model
from kernwright.runtime.records import RECORDS
from kernwright.trees.booster import Ensemble

Fields = dict[str, Any]

#: For each record, its fields' old names and their new ones.
RENAMED: dict[str, dict[str, str]] = {
    "anchors": {"guess": "smoothed"},
    "gauge": {"clocks": "time_features", "territory": "whitener"},
    "in_context_form": {
        "rough": "additive_variance",
        "cut": "split_precision",
        "swell": "log_amplitude",
        "basis": "directions",
    },
    "model": {"level_means": "encoder"},
    "training": {"shelf": "text_store"},
    "lessons": {"moments": "index", "anchors": "baselines"},
    "panel": {"lessons": "examples"},
    "sighting": {"answers": "predictions"},
    "watch": {"clocks": "frozen"},
}


def _data(fields: Fields) -> tuple[str, Fields]:
    """The task's fields stood among the rows', and named their loss by a family and a number."""
    family, number = fields.pop("family", ""), fields.pop("family_parameter", 0.0)
    fields.pop("recurring", None)
    losses = {
        "cox": Cox(),
        "huber": Huber(number),
        "tweedie": Tweedie(number),
        "quantile": Quantile(number, 1.0),
    }
    task = {name: fields.pop(name) for name in vars(Task()) if name in fields}
    return "data", fields | {"task": Task(losses.get(family), **task)}


def _model(fields: Fields) -> tuple[str, Fields]:
    """The end of the follow-up was not recorded. Without the rows, the last event stands in for it."""
    if (hazard := fields.get("hazard")) is not None:
        times = fields["training"].solved.y if fields["training"] else hazard
        fields["follow_up"] = float(times[:, 0].max())
    summaries = fields.get("summaries", {})
    if "ruler" in summaries:
        summaries["calibrator"] = summaries.pop("ruler")
    if "removed" in summaries and fields["classes"] is None:  # Their signs were not kept.
        sizes = [it.sort().values for it in summaries["removed"]]
        summaries["removed"] = tuple(it * (-1) ** torch.arange(len(it)) for it in sizes)
    return "model", fields


def _difficulty(fields: Fields) -> tuple[str, Fields]:
    """It had no power law. With the training rows it had curves over neighbours, which become their means."""
    knots = fields["knots"]
    constant, ramps, trends = fields["coef"].split([1, 6 * len(knots), len(knots)])
    ramps = ramps.view(-1, 6) + trends[:, None]
    if len(knots) > 3:
        levels = knots.new_tensor([0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99])
        constant = constant + (ramps * (knots.diff() > 0))[2:].sum(0) @ (1 - levels[1:] - levels[:-1]) / 2
        knots = torch.cat([knots[:2], torch.full_like(knots[:1], 1e300)])
    ones, coef = knots.new_ones(3), torch.cat([constant, ramps[:3].ravel(), knots.new_zeros(3)])
    law = RECORDS["power_law"](ones, ones, 0 * ones)
    return "scale", fields | {"law": law, "columns": torch.arange(0), "knots": knots, "coef": coef}


def _error_ruler(fields: Fields) -> tuple[str, Fields]:
    """It held absolute scores and a factor for each side. The shapes give the same intervals."""
    tail = [1e-6, 1e-5, 1e-4, 2e-4, 5e-4, 1e-3, 2e-3, 3e-3]
    coverage = 1 - 2 * torch.tensor([*tail, *(k / 200 for k in range(1, 100))], dtype=torch.float64)
    count = fields["scores"].shape[1]
    raised = (count + 1) * (coverage + (coverage * (1 - coverage) / max(count, 800)).sqrt())
    ranks = ((count + 1) * coverage - 1e-9).ceil().maximum(raised.round()).clamp(1, count).long()
    reach, (below, above) = fields["scores"][:, ranks - 1], fields["lean"][:, :, None]
    shapes = torch.cat([-below * reach, 0 * below, above * reach.flip(1)], 1)
    kept = {"scales": fields["difficulties"], "bounds": fields["bounds"], "end": 0.0}
    return "residual_calibrator", kept | {"shapes": shapes.split(1), "middles": tuple(0 * below)}


def _leaf(fields: Fields) -> tuple[str, Fields]:
    if "forest_" in fields:
        fields["trees_"] = Ensemble(*map(fields.pop, ("forest_", "offset_", "spread_", "l2_", "n_rows_")))
    return "leaf", fields


def _split(fields: Fields) -> tuple[str, Fields]:
    """The split kernel is a metric in which every ramp has a dimension of its own, and nothing is mixed."""
    if "ramps_" in fields:
        heights = fields["ramps_"].heights
        log_warp = fields["log_warp_"] + math.log(0.4 / 0.3) - heights.log() / 2
        fields["log_warp_"], fields["slot_"] = nn.Parameter(log_warp, False), torch.arange(len(heights))
        fields["mix_"] = nn.Parameter(heights.new_zeros(len(heights), 1), False)
        fields["basis_"] = heights.new_zeros(1, len(heights))
    return "metric", fields


def _polished(fields: Fields) -> tuple[str, Fields]:
    """The polished kernel is an in-context kernel whose numbers were multiplied by learned factors."""
    del fields["fineness"]
    if "form_" in fields:
        steps = map(fields.pop, ("by_atom_", "by_column_", "by_slot_", "by_table_", "turn_"))
        (by_basis, by_column, by_slot, by_table, turn), form = steps, fields["form_"]
        additive, split = by_basis[1:] / 2 + by_column[:, fields["ramps_"].feature] + by_table[:2, None]
        relevance, line, radial, product, power = by_table[2:]
        fields["form_"] = replace(
            form,
            warp=form.warp * (by_basis[0] / 2).exp(),
            additive_variance=form.additive_variance * additive.exp(),
            split_precision=form.split_precision * split.exp(),
            relevance=form.relevance * (by_slot[0] / 2 + relevance).exp(),
            line=form.line * (by_slot[1] + line).exp(),
            mix=form.mix + form.mix @ turn * (0.3 / len(form.mix) ** 0.5),
            radial_gain=form.radial_gain * radial.exp(),
            product_gain=form.product_gain * product.exp(),
            half_power=0.3 + 0.7 * (((form.half_power - 0.3) / 0.7).logit(1e-4) + power).sigmoid(),
        )
    return "in_context", fields


def _kernel_setting(given: Any) -> Any:
    if isinstance(given, list | tuple):
        return type(given)(map(_kernel_setting, given))
    successors = {"split": "metric", "polished": "in_context"}
    return successors.get(given.lower(), given) if isinstance(given, str) else given


def _calendar(fields: Fields) -> tuple[str, Fields]:
    """No zone was kept, so months were told on the clock that is furthest ahead."""
    if fields["months"]:
        start = fields["start"] + 14 / 24
        at_end = pd.Timestamp(start, unit="D").is_month_end
        fields |= {"start": start, "zone": "+14:00", "day_of_month": "ME" if at_end else ""}
    return "calendar", fields


#: By the kind of part and its name in the file. A kernel's fields are its arguments and its fitted state.
MIGRATIONS: dict[tuple[str, str], Callable[[Fields], tuple[str, Fields]]] = {
    ("record", "data"): _data,
    ("record", "model"): _model,
    ("record", "difficulty"): _difficulty,
    ("record", "error_ruler"): _error_ruler,
    ("record", "bounds"): lambda fields: ("bounds", {"whole": fields.pop("counts") & False} | fields),
    ("record", "calendar"): _calendar,
    ("solver", "naive"): lambda fields: ("naive", {"baseline": fields["guess"]}),
    ("kernel", "leaf"): _leaf,
    ("kernel", "split"): _split,
    ("kernel", "polished"): _polished,
}


def migrated(kind: str, name: str, fields: Fields) -> tuple[str, Fields]:
    """A part of an older file, as it is today."""
    renamed = RENAMED.get(name, {}) if kind == "record" else {}
    fields = {renamed.get(key, key): value for key, value in fields.items()}
    return MIGRATIONS[kind, name](fields) if (kind, name) in MIGRATIONS else (name, fields)


def migrated_estimator(model: Model, name: str, settings: Fields) -> tuple[Model, str, Fields]:
    """An older file's model, and its estimator's name and settings, as they are today."""
    settings = settings | {"scale": bool(settings["scale"]), "kernel": _kernel_setting(settings["kernel"])}
    if isinstance(aim := settings.get("threshold"), str):  # Only the settings said what it was tuned for.
        model = replace(model, tuned_for=aim)
    if settings.get("series") is not None or settings.get("horizon") is not None:
        return model, "forecaster", settings
    return model, name, {key: it for key, it in settings.items() if key not in ("series", "horizon")}
