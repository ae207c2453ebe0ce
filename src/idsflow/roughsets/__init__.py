"""Approximations, reducts and rule induction."""
