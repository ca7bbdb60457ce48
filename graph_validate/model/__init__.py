"""The operators of a model as cases."""
