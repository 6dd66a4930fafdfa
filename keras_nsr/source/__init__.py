"""`to_source`. Each module but `printing` turns one kind of learned thing into a routine."""
