"""Random tensor-core programs must agree between the interpreter, the emulator and NumPy."""
