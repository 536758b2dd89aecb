# Git repositories that skills come from. `obk source add` lists one, and `obk skills fetch` pins and clones it.
sources: []
