"""One model on its way from a source to an artifact, and onto a device."""
