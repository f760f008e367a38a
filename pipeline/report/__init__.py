"""Presents a finished job to people. It reads only the output folder."""
