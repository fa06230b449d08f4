"""Where a patch lies when that is drawn at random, for `crop`'s copies and for the sampler."""
