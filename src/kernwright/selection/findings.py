"""A study's results in plain sentences."""

from collections.abc import Mapping

import pandas as pd
import torch

from kernwright.data.rows.data import Data
from kernwright.model.ledger import size_of
from kernwright.selection.credit import mean_error
from kernwright.selection.study import KernelFusion


def on_credit(ledger: pd.DataFrame) -> list[str]:
    """Which kernels memorize their labels, the worst first, and which one does best on the query rows."""
    flagged = ledger[ledger["memorizing"]]
    worst_first = (flagged["left_out"] / flagged["error"]).sort_values().index
    sentences = [
        f"The {name} kernel is over-credited: it scores {line.support:.2f} on the rows that built it, and "
        f"{line.query:.2f} on rows that it never saw. It is memorizing: leave-one-out promises an error of "
        f"{size_of(line.left_out)}, and new rows give {size_of(line.error)}."
        for name, line in flagged.loc[worst_first].iterrows()
    ]
    if not sentences:
        widest = ledger["gap"].idxmax()
        sentences.append(
            "No kernel is clearly over-credited: none that was built from the labels does worse on new rows "
            f"than its leave-one-out error promises, beyond chance. The widest gap is the {widest} kernel's, "
            f"from {ledger.at[widest, 'support']:.2f} on its own rows to {ledger.at[widest, 'query']:.2f}."
        )
    best, claimant = ledger["query"].idxmax(), ledger["support"].idxmax()
    earned, doubt = ledger.loc[best, ["query", "query_se"]]
    if not earned > 2 * doubt:
        return [*sentences, "On rows that it never saw, no kernel clearly beats predicting the mean."]
    verdict = f"The {best} kernel does best on rows that it never saw, scoring {earned:.2f} ± {doubt:.2f}."
    if claimant != best:
        verdict += f" Support scores would pick {claimant}, which earns {ledger.at[claimant, 'query']:.2f}."
    return [*sentences, verdict]


def on_selection(fusions: Mapping[str, KernelFusion], test: Data) -> list[str]:
    """What choosing in-sample would have cost, on the `test` rows."""
    inside, outside = fusions["sure"], fusions["query"]
    choices = f"In-sample, SURE chooses {_mix(inside)}. The query rows choose {_mix(outside)}."
    if not outside.test_error > 0:
        return [choices]
    extra = torch.from_numpy(inside.test_losses - outside.test_losses)
    change = inside.test_error / outside.test_error - 1
    cost = f"cost {change:.1%} more error" if change > 0 else "cost nothing here"
    chance = "" if abs(extra.mean()) > 2 * mean_error(extra, test) else " The difference is within chance."
    return [
        choices,
        f"In-sample selection would have {cost}: {size_of(inside.test_error)} against "
        f"{size_of(outside.test_error)}, on {len(extra):,} test rows that neither choice saw.{chance}",
    ]


def on_capacity(axis: str, table: pd.DataFrame) -> str:
    """How the gap moves along one axis of the capacity map."""
    first, last = table.iloc[0], table.iloc[-1]
    return (
        f"As {axis.replace('_', ' ')} {'go' if axis.endswith('s') else 'goes'} from {table.index[0]} to "
        f"{table.index[-1]} ({first.parameters:,.0f} to {last.parameters:,.0f} parameters), the gap "
        f"between support and query error goes from {size_of(first.gap)} to {size_of(last.gap)}, and the "
        f"query error from {size_of(first.query_error)} to {size_of(last.query_error)}."
    )


def _mix(fusion: KernelFusion) -> str:
    weights = fusion.weights[fusion.weights >= 0.005].sort_values(ascending=False)
    return " + ".join(f"{weight:.2f} {name}" for name, weight in weights.items())
