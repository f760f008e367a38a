"""Generated code for the pipeline's work on pictures. It is called directly, and is no part of a model."""
