"""What each section of the page says. Its template, of the same name, only lays that out."""
