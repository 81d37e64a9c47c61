"""SQL read models: keep the subject's writes in scratch databases, and observe their tables."""
