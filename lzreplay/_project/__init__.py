"""A project's named checks: the config that holds them, and running them all."""
