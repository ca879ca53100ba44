"""Private: finding the first bad commit or SDK."""
