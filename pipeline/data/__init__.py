"""Reads data sets, and turns their columns into the arrays that models take."""
