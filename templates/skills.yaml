# Git repositories that skills come from.
sources: []
