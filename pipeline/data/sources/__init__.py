"""One module for each form that data comes in. A module that uses `@source_format` is found by itself."""
