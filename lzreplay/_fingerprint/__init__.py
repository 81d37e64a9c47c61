"""Events, logs, checkpoints, the fingerprint file, and the first divergence."""
