"""New models from a fitted one: with more rows, with fewer, or compressed."""
