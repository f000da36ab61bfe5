"""The Pants backend. It maps targets and goals onto the `pinwheel` library."""
