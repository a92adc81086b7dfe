"""LoCS: roto-translated local coordinate frames (Kofinas, Nagaraja and Gavves, 2021).

Read the files in this order:

    clips      who is present at each step, and who hears whom
    geometry   local frames, invariant features, and the way back to the world's frame
    encoder    from features to a distribution over each edge's type
    decoder    from features and edge types to each agent's next move
    network    those parts together
    elbo       training one step ahead, with the truth as input
    rollout    forecasting, and training on whole forecasts
    model      the forecaster, with its settings, scales, examples and inferred edges
"""

from tmnlite.models.locs.model import LoCS

__all__ = ["LoCS"]
