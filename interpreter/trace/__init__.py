"""A graph specialized to the shapes of its inputs, for passes, backends and the runtime alike."""
