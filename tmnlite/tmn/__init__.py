"""The Tree Memory Network (Fernando et al., 2018). Read network.py first."""

from tmnlite.tmn.model import LSTM, TMN

__all__ = ["LSTM", "TMN"]
