"""What follows from a graph without running it: types and shapes, constants, validity and costs."""
