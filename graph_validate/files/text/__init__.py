"""Tensors as text. Each form has a parser, which finds the numbers and whatever shape the text gives them."""
