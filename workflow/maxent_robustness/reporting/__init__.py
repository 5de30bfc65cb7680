"""Converts the results of the analysis to sentences, tables, figures, HTML and LaTeX."""
