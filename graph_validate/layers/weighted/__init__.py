"""What the layers that sum products of inputs and weights share."""
