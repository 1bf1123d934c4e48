"""Everything that runs inside an episode's container."""
