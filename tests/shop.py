"""Copy the shop of `tests/cases/shop`, edit it, and fill stores with it."""

import json
import os
import shutil
import subprocess
import sys
from uuid import NAMESPACE_URL, uuid5

from tests.support import CASES

APP = "shop.app:Shop"
MUTANTS = {mutant["name"]: mutant for mutant in json.loads((CASES / "shop" / "mutants.json").read_text())}

_FILL = "import sys, fill; shop = fill.Shop(); fill.fill(shop, int(sys.argv[1])); shop.close()"


def copy_shop(folder, *mutants):
    """Put the shop in `folder`, in place of any that is there, with the named mutants applied."""
    shutil.rmtree(folder / "shop", ignore_errors=True)
    shutil.copytree(CASES / "shop", folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
    return mutate(folder, *mutants)


def mutate(folder, *mutants):
    for name in mutants:
        for edit in MUTANTS[name]["edits"]:
            file = folder / "shop" / edit["file"]
            if "move_to" in edit:
                file.rename(file.with_name(edit["move_to"]))
            else:
                assert edit["old"] in file.read_text(), (name, edit["old"])
                file.write_text(file.read_text().replace(edit["old"], edit["new"]))
    return folder


def sqlite_env(path):
    return {"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": str(path)}


def fill_store(folder, name="shop.db", *, orders=6, env=None):
    """Run the shop in `folder`, which writes 10 events for each order. `env` may name another store."""
    subprocess.run(
        [sys.executable, "-B", "-c", _FILL, str(orders)],
        cwd=folder,
        env={**os.environ, **sqlite_env(folder / name), **(env or {})},
        check=True,
    )
    return folder / name


def stream_of(aggregate):
    """The stream id of, say, "Order SO-0" or "Account user0@example.org"."""
    kind, name = aggregate.split()
    return str(uuid5(NAMESPACE_URL, f"/{kind.lower()}s/{name}"))
