"""Random inputs, and the data sets that `generate` makes of them."""
