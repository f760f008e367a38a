"""Folders as labelling tools and public data sets lay them out. Each layout is a function in one of these modules."""
