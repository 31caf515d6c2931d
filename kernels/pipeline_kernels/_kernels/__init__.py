"""One module per kind of kernel."""
