"""The roicrop command: parses arguments, calls the library, and prints."""
