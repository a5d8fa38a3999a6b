"""Text for terminals, Markdown, LaTeX, CSV and JSON."""
