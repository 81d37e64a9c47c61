"""One simulated run, its outcome and its capsule."""
