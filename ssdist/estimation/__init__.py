"""Folds, cross-fitting, stacking, control variates, and the one pipeline."""
