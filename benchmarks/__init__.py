"""Each module measures the figures of one docs page: `python -m benchmarks.NAME --help`."""
