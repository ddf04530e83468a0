"""What both packages need."""
