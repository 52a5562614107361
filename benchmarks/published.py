"""The two source articles' published figures beside ours. docs/selection.md explains part A's differences."""

import argparse
import warnings
from pathlib import Path

import published_a
import published_b

import kernwright as kw

PARTS = {
    "a": ('A. Sudjianto, "What Makes a Kernel Learnable"', published_a.figures),
    "b": ('B. Bouhsine, "One Kernel Family, Fitted Two Ways"', published_b.figures),
}


def main() -> None:
    warnings.simplefilter("ignore", kw.KernwrightWarning)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of tables, with manifest.json")
    parser.add_argument("--part", choices=PARTS, help="only this article's figures")
    arguments = parser.parse_args()
    for key, (title, figures) in PARTS.items():
        if arguments.part in (None, key):
            print(f"\n{title}\n{'':58} {'published':28} ours")
            for what, published, ours in figures(arguments.data):
                print(f"{what:58} {published:28} {ours}", flush=True)


if __name__ == "__main__":
    main()
