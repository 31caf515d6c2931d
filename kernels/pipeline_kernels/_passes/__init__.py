"""One module or folder for each pass. None imports another: what they share is in `common`."""
