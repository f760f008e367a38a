"""Things in pictures: the decoders of each family of detectors, and the predictor that uses them."""
