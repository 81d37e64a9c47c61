"""Print a pin of the lowest version that pyproject.toml allows, for each library that users install."""

import re
import tomllib
from pathlib import Path

DEVELOPMENT_EXTRAS = ("test", "lint")

project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text("utf-8"))["project"]
extras = [group for name, group in project["optional-dependencies"].items() if name not in DEVELOPMENT_EXTRAS]
for group in (project["dependencies"], *extras):
    for requirement in group:
        floor = re.match(r"([^<>=]+)>=([\w.]+)", requirement)
        if not floor:
            raise SystemExit(f"pyproject.toml gives no lowest version in {requirement!r}")
        print(f"{floor[1]}=={floor[2]}")
