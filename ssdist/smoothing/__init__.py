"""Kernel smoothing on arrays: binning, linear smoothers, bandwidths and intervals."""
