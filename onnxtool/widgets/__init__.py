"""The Python half of each widget: state and wiring."""
