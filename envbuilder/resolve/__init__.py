"""From a plan to a lock: the search for versions that fit together."""
