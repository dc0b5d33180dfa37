"""The functions of the C API that Python implements. The table says which module has each."""
