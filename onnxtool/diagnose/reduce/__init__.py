"""Making the smallest model that shows a fault, and a bug report around it."""
