"""This part checks the gradients of random NumPy formulas against finite differences."""
