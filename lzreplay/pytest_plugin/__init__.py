"""The pytest plugin. Every pytest run loads it, so its modules import the library only when used."""

pytest_plugins = ["lzreplay.pytest_plugin.corpus", "lzreplay.pytest_plugin.fixture"]
