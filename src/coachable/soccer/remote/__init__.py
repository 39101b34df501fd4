"""A client of rcssserver 19, whose physics replaces the simulator's."""
