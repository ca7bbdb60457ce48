"""Small graphs of layers, for `sweep graph`."""
