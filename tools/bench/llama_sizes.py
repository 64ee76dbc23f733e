"""The sizes of the LLaMA benchmark."""

WORDS, MICRO_BATCHES, LENGTH = 16384, 8, 512
STEPS = 3  # that are timed
