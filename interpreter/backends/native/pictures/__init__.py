"""Generated code that resizes the pipeline's pictures. It is called directly, and is no part of a model."""
