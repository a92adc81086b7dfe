"""Windows in, scores out."""
