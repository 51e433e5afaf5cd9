"""A model's error on a data set, as figures and as pictures."""
