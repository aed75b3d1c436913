"""A run as text, CSV, plots and HTML, and two runs side by side."""
