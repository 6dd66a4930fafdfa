"""The shortest and/or/not of comparisons that gives some verdicts."""
