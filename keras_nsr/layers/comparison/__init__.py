"""Neural Status Registers, their read-out, and the cells that decide with them."""
