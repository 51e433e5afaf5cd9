"""The first stage of a fit: the samples are grouped, split, scaled and laid on a domain."""
