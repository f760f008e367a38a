"""Output folders of earlier releases. No other package knows that there were other formats.

`view.py` shows such a folder as if it were of today's format, and changes nothing. `resuming.py` rewrites what a job
needs to go on in it. `documents.py` and `results.py` hold the conversions.
"""
