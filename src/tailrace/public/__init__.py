"""The namespaces, such as `tr.train`, that gather their names from several layers."""
