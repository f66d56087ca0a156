"""What describes the rows and certifies nothing, a section of the report each."""
