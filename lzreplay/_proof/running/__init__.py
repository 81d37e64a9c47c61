"""Run one replay under given conditions, here or in a fresh interpreter."""
