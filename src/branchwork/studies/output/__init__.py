"""A study's results as data, tables, figures and a report."""
