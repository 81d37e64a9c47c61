"""The `lzreplay` command."""
