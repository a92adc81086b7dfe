"""LoCS: roto-translated local coordinate frames (Kofinas, Nagaraja and Gavves, 2021).

The mathematics, in the order in which docs/locs.md derives it:

    frames     each agent's own axes
    features   what an agent sees in its frame, and how its answer goes back to the world
    filter     the anisotropic filter
    network    the encoder, the decoder, and a whole forecast, forwards and backwards
    loss       the ELBO, and the error of whole forecasts
    build      the weights, and the parts that the settings choose
    published  the paper's frames, features and decoders, where the defaults depart from them

Around it, graph.py lays a batch out in space and time. examples.py draws batches from tracks,
scales.py measures them, and model.py is the forecaster, with its settings.py.
"""
