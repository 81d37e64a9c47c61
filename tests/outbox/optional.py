import importlib
import sys

import pytest


def import_lazily():
    """lazily needs Python 3.12. From there on, its absence is a failure."""
    if sys.version_info < (3, 12):
        pytest.skip("lazily needs Python 3.12", allow_module_level=True)
    return importlib.import_module("lazily")
