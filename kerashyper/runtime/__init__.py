"""What a long run needs of the system: locks, signals, a progress bar, and files that are written whole."""
