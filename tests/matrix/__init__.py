"""A generated test matrix of entry points, design options and kinds of pool."""
