"""Real tercetd processes, and the clients that the tests aim at them."""
