"""Reading and writing of recordings and labels."""
