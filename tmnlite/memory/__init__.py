"""Memories of any stream of vectors."""

from tmnlite.memory.flat import Flat
from tmnlite.memory.tree import Queue, Tree

__all__ = ["Flat", "Queue", "Tree"]
