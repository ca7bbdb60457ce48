"""Layer, RMS and batch normalisation."""
