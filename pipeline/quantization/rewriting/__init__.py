"""From a float module and a precision for each layer to a quantized module."""
