"""`tailrace serve`: a model server that speaks the protocols of TF Serving."""
