"""Where events come from: the base classes of sources, and all that the engine does with records."""
