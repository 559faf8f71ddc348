"""What every part shares: errors, the problems table, the registry and the worker process."""
