"""tract, the inference engine in Rust."""
