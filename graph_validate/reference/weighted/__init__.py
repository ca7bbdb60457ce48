"""Conv, depthwise and fully connected layers, as one sum of products over a window."""
