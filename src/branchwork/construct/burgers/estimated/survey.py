"""The former home of the probes of a gradient, until the studies draw them as a `ProbeSet`."""

from functools import partial

from branchwork.construct.planning import probes

gradients = partial(probes.gradients, seed=0)
