"""One file for each layer or family, and the table of them."""
