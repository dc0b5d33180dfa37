"""A small model and a small plugin, for the tests of storage."""

import os

import numpy as np

import tailrace as tr
from tailrace import storage
from tailrace.api.io import gfile
from tailrace.storage import local


def read(path):
    with gfile.GFile(path, "rb") as file:
        return file.read()


def write(path, data, mode="wb"):
    with gfile.GFile(path, mode) as file:
        file.write(data)


class Scaler(tr.Module):
    def __init__(self, scale, size=4, asset=None):
        self.weights = tr.Variable(np.full(size, scale, np.float32), name="weights")
        self.scale = tr.function(
            lambda x: x * tr.reduce_mean(self.weights), input_signature=[tr.TensorSpec([])]
        )
        if asset:
            self.asset = tr.saved_model.Asset(asset)
            self.text = tr.function(lambda: tr.raw_ops.ReadFile(filename=self.asset), input_signature=[])


def folder_plugin(name):
    """Local files, with only the operations that have no fallback."""

    class Plain(storage.FileSystem):
        open_reader, map_file = local.LocalReader, local.LocalRegion
        open_writer, open_appender = local.LocalFileSystem.open_writer, local.LocalFileSystem.open_appender
        stat = local.LocalFileSystem.stat
        create_dir, delete_dir, delete_file, get_children = os.mkdir, os.rmdir, os.unlink, os.listdir

    return storage.Scheme(name, Plain(), local.LocalReader, local.LocalWriter, local.LocalRegion)
