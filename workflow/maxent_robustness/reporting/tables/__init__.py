"""Tables as rows of strings, the heading first, for HTML, LaTeX and the terminal."""
