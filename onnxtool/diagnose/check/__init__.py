"""The search for the nodes that stop a compile, and for the cause of each."""
