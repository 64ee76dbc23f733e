"""The Trainer's engine that computes with our own kernels, in the memory of torch's tensors."""
