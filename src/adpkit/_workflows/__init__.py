"""The public routes: a method, then the checks."""
