"""What stands behind a prediction."""
