"""This is not TensorFlow. It is tailrace, standing in for it.

It is one file, and not a folder, so that it shares no file with TensorFlow's own package. If both are
installed, each stays whole, and Python takes TensorFlow's.
"""

import tailrace_standin.importing

tailrace_standin.importing.take_over()
