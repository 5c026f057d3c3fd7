"""`gridsentry audit`: from a recording and a grid to a list of mistakes, and corrected files."""
