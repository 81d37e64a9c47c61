"""Plumbing that knows nothing of replays: files, git, imports, patches and safe text."""
