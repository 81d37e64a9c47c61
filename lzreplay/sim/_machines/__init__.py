"""The simulated world: its loop, its nodes and their disks."""
