"""Memories of any stream of vectors."""

from tmnlite.memory.flat import Flat
from tmnlite.memory.queue import Queue
from tmnlite.memory.tree import Tree

__all__ = ["Flat", "Queue", "Tree"]
