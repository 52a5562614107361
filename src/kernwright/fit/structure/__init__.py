"""Finding what makes a row familiar: a repeating entity, copies of rows, or an order in time."""
