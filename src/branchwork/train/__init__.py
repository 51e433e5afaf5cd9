"""Fitting DeepONets to data. These are the names with which a branch of your own is written."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
