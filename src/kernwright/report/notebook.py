"""What a notebook shows for a fitted model. It draws nothing and predicts nothing, so it is quick."""

from kernwright.forecast import evidence as forecasts
from kernwright.model import Model
from kernwright.report.outcomes import Outcomes, target_of
from kernwright.report.page import render
from kernwright.report.verdict import Verdict, verdict_of


def notebook_view(model: Model, kind: str) -> str:
    """The verdict and the ledger, as a piece of HTML without scripts or rows."""
    verdict = (
        Verdict([forecasts.verdict(model)], [], [], [])
        if model.panel
        else verdict_of(model, Outcomes.of(model))
    )
    return render("notebook.html", kind=kind, model=model, target=target_of(model), verdict=verdict)
