"""TreeLoCS: agents that interact in local frames, and read a tree memory of finished tracks.

Read the files in this order:

    shapes    a track as numbers that do not change when it is turned or moved
    network   from those numbers, through the tree, to each agent's context
    model     the forecaster, and the memories that it is trained with
"""

from tmnlite.baselines.tree_locs.model import TreeLoCS

__all__ = ["TreeLoCS"]
