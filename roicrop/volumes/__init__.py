"""Finding volumes, and reading each format's header now and its voxels later."""
