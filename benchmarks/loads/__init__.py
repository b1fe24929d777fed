"""What keeps a server busy. Loads share its cores, so each is one lean process on uvloop."""
