"""Timings and long experiments. See docs/performance.md and docs/results.md."""
