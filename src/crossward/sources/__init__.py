"""Records of stays and events, and one reader a format."""
