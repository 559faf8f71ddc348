"""The `onnxtool` command: a module per subcommand."""
