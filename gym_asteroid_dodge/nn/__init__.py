"""Neural network inference and backpropagation without PyTorch."""
