"""Print the tests' requirements, each at the lowest version that pyproject.toml allows.

Packages named as arguments stay at their version in constraints.txt. Ray is left out: it needs a later
pandas and PyArrow than the rest of kernwright does, and only one minor release of it is allowed anyway.
"""

import re
import sys
import tomllib
from pathlib import Path

root = Path(__file__).parents[1]
project = tomllib.loads((root / "pyproject.toml").read_text("utf-8"))["project"]
tested = dict(re.findall(r"^([\w-]+)==(\S+)", (root / "constraints.txt").read_text("utf-8").lower(), re.M))
for requirement in [*project["dependencies"], *project["optional-dependencies"]["test"]]:
    name, _, lowest = requirement.partition(">=")
    if not name.startswith("ray"):
        print(f"{name}=={tested[name] if name in sys.argv[1:] else lowest}" if lowest else name)
