"""Reading labels: the names of classes, and classes, masks and objects as data sets store them."""
