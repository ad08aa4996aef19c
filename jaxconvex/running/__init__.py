"""The one scan driver, and the chunks, threads and devices that run many trials of it."""
