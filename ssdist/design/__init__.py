"""How rows were sampled and labeled, and the variance estimators that follow from it."""
