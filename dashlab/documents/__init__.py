"""HTML that stands alone: reports, and what a notebook shows."""
