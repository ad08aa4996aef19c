"""The one driver, and the threads and devices that run many trials of it."""
