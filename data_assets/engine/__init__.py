"""What an asset and a check are, and how they are planned and built. It knows no particular asset."""
