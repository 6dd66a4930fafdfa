"""`harden` and `explain`: they walk a model, and ask each layer for its exact form or formula."""
