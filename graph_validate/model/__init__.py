"""The operators of a model as cases. docs/development.md shows the way from a file to them."""
