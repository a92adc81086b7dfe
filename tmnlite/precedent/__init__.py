"""The default model: what others did from here, read by attention in the agent's own frame."""
