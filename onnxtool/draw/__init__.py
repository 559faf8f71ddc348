"""Pictures of graphs: folding, DOT and layout."""
