"""Decisions, and the tape that holds them."""
