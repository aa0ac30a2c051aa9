"""Lists and reads .numbers files."""
