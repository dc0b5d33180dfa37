"""Call a prepared function: interpreted at first, and as native code once that pays."""
