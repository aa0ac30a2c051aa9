import bz2
import gzip
import io
import lzma

import pytest

from regraft.storage import compression

CONTENT = b"text,label\n" * 1000


@pytest.mark.parametrize("compress", [bytes, gzip.compress, bz2.compress, lzma.compress])
def test_a_stream_is_read_however_it_is_compressed(compress):
    assert compression.decompressed(io.BytesIO(compress(CONTENT))).read() == CONTENT


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
def test_a_stream_that_is_cut_short_is_an_error(compress):
    with pytest.raises(compression.DAMAGE_ERRORS):
        compression.decompressed(io.BytesIO(compress(CONTENT)[:-9])).read()
