"""The work of the commands that examine a model: `opt`, `inspect`, `verify`, `tune` and `--explain`."""
