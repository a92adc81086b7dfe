"""LoCS: roto-translated local coordinate frames (Kofinas, Nagaraja and Gavves, 2021).

Start with step.py: the whole step, forwards and backwards. Then, in this order:

    buffers    the arrays that the step works on
    graph      the rows of a batch: who is present at each step, and the edges among them
    geometry   frames and graphs for the observed steps
    advance    from the network's answer back to the world
    elbo       training one step ahead, with the truth as input
    rollout    forecasting, and training on whole forecasts
    base       the forecaster, with its settings, scales, examples and inferred edges
"""

from tmnlite.locs.model import LoCS

__all__ = ["LoCS"]
