"""Search seeds for a failure, and shrink it."""
