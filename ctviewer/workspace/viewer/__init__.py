"""What is open, what is on screen, and the work that is done for it."""
