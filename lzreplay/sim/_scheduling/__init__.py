"""The order in which tasks, timers and threads run."""
