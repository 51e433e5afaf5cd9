"""Reading data sets and a model's inputs, and writing data sets and results."""
