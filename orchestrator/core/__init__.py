"""The controller: all that happens to an episode, whichever interface asked for it."""
