"""One loss a file. Each is a plain PyTorch module or function that fits into any loop."""
