"""Planning the size of a study, and selecting the rows to label."""
