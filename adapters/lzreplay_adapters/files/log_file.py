"""Imported by the fork server of tests/proof/conftest.py."""

import lzreplay.sources.log_file  # noqa: F401
