"""Models as one kind of graph: reading, shapes, and cutting pieces out."""
