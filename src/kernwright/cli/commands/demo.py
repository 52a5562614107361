"""`kernwright demo`: the main job, on a table that scikit-learn ships."""

from pathlib import Path
from typing import Annotated

from kernwright.cli.options.groups import file_option
from kernwright.cli.output.files import check_output
from kernwright.cli.output.summary import print_summary, summarize
from kernwright.cli.output.terminal import number, print_table, say, working

_SHOWN = 5
_REPORT = Path("kernwright-demo.html")


def demo(
    report: Annotated[Path, file_option("Where to write the HTML page.")] = _REPORT,
) -> None:
    """Fit a model on a small built-in table, then predict rows that it never saw."""
    from sklearn.datasets import load_diabetes
    from sklearn.model_selection import train_test_split

    from kernwright.cli.options.roles import FitInputs

    check_output(report)
    X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    X_train, X_new, y_train, y_new = train_test_split(
        X, y.rename("progression"), test_size=0.2, random_state=0
    )
    say(f"Diabetes: how far the disease moves in a year, for {len(X)} patients. {len(X_new)} are set aside.")
    model = FitInputs(X_train, y_train, "regression").fit()
    say()
    print_summary(summarize(model, len(X_train)))
    predicted = model.predict(X_new)
    rows = [
        [row, f"{guess:.0f}", f"{truth:.0f}"]
        for row, guess, truth in zip(X_new.index + 1, predicted, y_new, strict=True)
    ]
    header = ["patient", "predicted", "actual"]
    print_table("Some of the patients set aside", header, rows[:_SHOWN], numeric=header)
    say(f"On all {len(X_new)} the error (RMSE) is {number(float(((y_new - predicted) ** 2).mean() ** 0.5))}.")
    with working():
        model.report(report)
    say()
    say(f"The model's report, to open in a browser: {report}")
    say("On your own table: kernwright fit TABLE --target COLUMN --out model.kw")
