"""Workloads as users write them: values in text, and tables of shapes."""
