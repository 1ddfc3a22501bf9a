"""PyTorch's graphs of ATen operators are imported here. No other folder of `graph` knows them."""
