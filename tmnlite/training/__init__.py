"""The one training loop, with its optimisers, schedule and settings."""
