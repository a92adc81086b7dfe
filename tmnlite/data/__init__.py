"""Tracks: reading them, writing them, and cutting them into windows."""
