from .shapes import packed_strides as packed_strides
