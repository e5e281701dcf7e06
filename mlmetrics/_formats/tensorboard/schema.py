"""The keys of the fields that are used, from TensorBoard's .proto files."""

from __future__ import annotations

from mlmetrics._util.protobuf import FIXED32, FIXED64, SIZED, VARINT, key

# Event
WALL_TIME = key(1, FIXED64)
STEP = key(2, VARINT)
FILE_VERSION = key(3, SIZED)
SUMMARY = key(5, SIZED)
LOG_MESSAGE = key(6, SIZED)
SESSION_LOG = key(7, SIZED)

# LogMessage. One that begins with DESCRIPTION goes on with a run's description, as JSON.
LOG_TEXT = key(2, SIZED)
DESCRIPTION = "mlmetrics run: "

# SessionLog
STATUS = key(1, VARINT)
MESSAGE = key(3, SIZED)
START, STOP = 1, 2

# Summary, and Summary.Value
VALUE = key(1, SIZED)
TAG = key(1, SIZED)
SIMPLE_VALUE = key(2, FIXED32)
IMAGE = key(4, SIZED)
HISTOGRAM = key(5, SIZED)
NODE_NAME = key(7, SIZED)
TENSOR = key(8, SIZED)
METADATA = key(9, SIZED)

# A node name that begins with this goes on with an image's caption.
CAPTION = "caption: "

# Summary.Image
HEIGHT, WIDTH = key(1, VARINT), key(2, VARINT)
ENCODED_IMAGE = key(4, SIZED)

# HistogramProto. The first five are min, max, num, sum and sum_squares.
MOMENTS = tuple(key(number, FIXED64) for number in range(1, 6))
BUCKET_LIMITS, BUCKETS = key(6, SIZED), key(7, SIZED)

# SummaryMetadata, and its PluginData
PLUGIN_DATA = key(1, SIZED)
DATA_CLASS = key(4, VARINT)
SCALAR_CLASS = 1
PLUGIN_NAME = key(1, SIZED)
PLUGIN_CONTENT = key(2, SIZED)

# TensorProto, and its shape
DTYPE = key(1, VARINT)
SHAPE = key(2, SIZED)
TENSOR_CONTENT = key(4, SIZED)
STRING_VAL = key(8, SIZED)
FLOAT_VAL, DOUBLE_VAL, STRING_VAL = key(5, SIZED), key(6, SIZED), key(8, SIZED)
DOUBLE_TYPE, STRING_TYPE = 2, 7
DIMENSION = key(2, SIZED)
DIMENSION_SIZE = key(1, VARINT)

# HParamsPluginData, its SessionStartInfo, an entry of that, and google.protobuf.Value
SESSION_START_INFO = key(3, SIZED)
HPARAM = key(1, SIZED)
SESSION_START_TIME = key(5, FIXED64)
HPARAM_NAME = key(1, SIZED)
HPARAM_VALUE = key(2, SIZED)
NUMBER = key(2, FIXED64)
STRING = key(3, SIZED)
BOOL = key(4, VARINT)
