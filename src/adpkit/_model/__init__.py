"""Plants, problems, bases, and the error dynamics that join them."""
