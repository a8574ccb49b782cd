"""What a client does besides opening files: reading, listing, copying and removing."""
