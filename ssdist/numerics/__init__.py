"""Array routines that several layers use."""
