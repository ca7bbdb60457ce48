"""The `litert` target: LiteRT's XNNPACK or reference kernels, through a one-operator model."""
