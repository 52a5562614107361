"""How far a prediction may miss, and when to decline one."""
