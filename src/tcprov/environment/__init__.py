"""Work out the changes that a plan makes to the variables of one process."""
