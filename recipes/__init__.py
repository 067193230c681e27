"""Short programs on the public API. Run one as `python -m recipes.deep_sea --help`."""
