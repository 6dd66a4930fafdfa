"""What every other part builds on: argument checks, dtypes, reading arrays, and Keras."""
