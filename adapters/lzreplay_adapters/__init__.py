"""Sources and engines that lzreplay finds through the `lzreplay.adapters` entry points."""
