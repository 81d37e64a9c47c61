"""Cut a diverging log down, and write its test."""
