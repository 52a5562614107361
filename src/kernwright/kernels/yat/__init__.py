"""The Yat kernel."""
