"""Layers: one idea a file, with forward beside backward. They know arrays and nothing else."""
