"""A model is a graph's plan with its kernels, which can be tuned, run, explained and exported."""
