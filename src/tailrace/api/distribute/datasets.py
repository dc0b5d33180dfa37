"""Datasets whose elements have a part for each replica."""


class DistributedIterator:
    """Gives a value for each replica at every step."""


class DistributedDataset:
    """What a strategy makes of a dataset. The default strategy leaves datasets as they are."""
