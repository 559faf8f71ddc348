"""From the AST to fixed-point code, and its text in EzPC."""
