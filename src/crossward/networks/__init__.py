"""Tensors in, tensors out: tokens, encoders, the embedding h and the head."""
