"""Any study over a grid: its points, its runs, its folder and its result."""
