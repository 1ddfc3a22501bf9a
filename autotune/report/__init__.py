"""The report: one self-contained HTML page about the stored trials."""
