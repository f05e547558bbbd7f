"""Users' files as tables of samples. docs/files.md lists the formats and the limits."""

from ctxnet.cohort.reading.orientation import read_table, read_tables
from ctxnet.cohort.reading.sources import modalities_in, read_text_table, split_source

__all__ = ["modalities_in", "read_table", "read_tables", "read_text_table", "split_source"]
