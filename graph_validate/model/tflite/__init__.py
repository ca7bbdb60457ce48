"""LiteRT's format."""
