"""What the families of ops share. No op is declared here."""
