"""What the programs in `recipes` share."""
