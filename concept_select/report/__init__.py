"""A run's evidence as one page."""
