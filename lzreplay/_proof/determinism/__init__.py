"""Vary what a replay might read, and see whether its state follows."""
