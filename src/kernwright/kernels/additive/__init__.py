"""The additive kernel."""
