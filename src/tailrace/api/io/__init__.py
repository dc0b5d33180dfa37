"""`tr.io`."""

from tailrace.api.io import gfile as gfile
from tailrace.api.io.codecs import decode_and_crop_jpeg as decode_and_crop_jpeg
from tailrace.api.io.codecs import decode_base64 as decode_base64
from tailrace.api.io.codecs import decode_bmp as decode_bmp
from tailrace.api.io.codecs import decode_csv as decode_csv
from tailrace.api.io.codecs import decode_gif as decode_gif
from tailrace.api.io.codecs import decode_image as decode_image
from tailrace.api.io.codecs import decode_jpeg as decode_jpeg
from tailrace.api.io.codecs import decode_png as decode_png
from tailrace.api.io.codecs import decode_raw as decode_raw
from tailrace.api.io.codecs import encode_base64 as encode_base64
from tailrace.api.io.codecs import encode_jpeg as encode_jpeg
from tailrace.api.io.codecs import encode_png as encode_png
from tailrace.api.io.codecs import extract_jpeg_shape as extract_jpeg_shape
from tailrace.api.io.codecs import is_jpeg as is_jpeg
from tailrace.api.io.codecs import parse_tensor as parse_tensor
from tailrace.api.io.codecs import read_file as read_file
from tailrace.api.io.codecs import serialize_tensor as serialize_tensor
from tailrace.api.io.codecs import write_file as write_file
from tailrace.api.io.examples import FixedLenFeature as FixedLenFeature
from tailrace.api.io.examples import FixedLenSequenceFeature as FixedLenSequenceFeature
from tailrace.api.io.examples import RaggedFeature as RaggedFeature
from tailrace.api.io.examples import VarLenFeature as VarLenFeature
from tailrace.api.io.examples import parse_example as parse_example
from tailrace.api.io.examples import parse_single_example as parse_single_example
from tailrace.api.io.graphs import write_graph as write_graph
