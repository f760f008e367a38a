def largest_gap(output, label):
    return abs(output - label).max()
