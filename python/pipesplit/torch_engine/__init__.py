"""The Trainer's engine that runs any model on torch's own kernels."""
