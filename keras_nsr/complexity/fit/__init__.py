"""Laws from counts and timings."""
