"""The operations that `fastattn` itself exports, and what every operation is written with."""
