"""Object detection: a decoder for each family of detectors, and the predictor that uses them."""
