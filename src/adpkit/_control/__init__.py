"""Controllers, their loops and reports, and simulation."""
