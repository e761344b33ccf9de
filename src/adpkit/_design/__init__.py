"""Methods that find a policy, and the parts of the loop around it."""
