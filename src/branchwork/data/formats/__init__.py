"""The file formats, each of which gives its arrays by name."""
