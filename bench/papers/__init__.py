"""Reproductions of the AGATa and TabContrast papers: `python -m bench.papers --help`."""
