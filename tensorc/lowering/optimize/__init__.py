"""The fourth phase legalizes and optimizes loops. Its result is what `tensorc.lower` returns."""
