"""Text tables and workbooks, from their cells to the arrays that their columns hold."""
