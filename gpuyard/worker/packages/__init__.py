"""A job's `packages`: built once into a layer, which each worker's own virtual environment then includes."""
