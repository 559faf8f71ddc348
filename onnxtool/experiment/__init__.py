"""What every verb experiments with: its options, its trials on a backend, and the faults that they show."""
