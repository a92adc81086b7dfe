"""The Tree Memory Network (Fernando et al., 2018). Read network.py first."""
