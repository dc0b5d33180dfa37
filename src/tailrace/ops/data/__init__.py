"""The ops of `tr.data`. `datasets` says how one is declared, and `cursors` how it is read."""
