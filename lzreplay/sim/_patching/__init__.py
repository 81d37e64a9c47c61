"""Send the standard library's time, chance and I/O through the world."""
