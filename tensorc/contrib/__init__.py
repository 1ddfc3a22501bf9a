"""Vendors' libraries as stages: `cblas`, `cublas` and `hipblas`. Import each by name."""
