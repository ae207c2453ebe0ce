"""Estimators that follow scikit-learn's conventions, on NumPy, pandas or Dask input."""
