"""Every code of every character set, with the server's conversion as the judge."""

from itertools import product

from hypothesis import given, settings
from hypothesis import strategies as st

from beam_cdc.transforms.mysql.kernels.decoding import decode
from beam_cdc.transforms.mysql.model.column_formats import Conversion
from tests.mysql.decoding import images

UNICODE = {
    "utf8mb4": "utf-8",
    "utf8mb3": "utf-8",
    "utf8": "utf-8",
    "ucs2": "utf-16-be",
    "utf16": "utf-16-be",
    "utf16le": "utf-16-le",
    "utf32": "utf-32-be",
}


def span(first, last):
    return range(first, last + 1)


# The bytes that make a well-formed code, assigned or not.
EUC = span(0xA1, 0xFE)
GBK = [span(0x81, 0xFE), [*span(0x40, 0x7E), *span(0x80, 0xFE)]]
JAPANESE_EUC = [[EUC, EUC], [[0x8E], span(0xA1, 0xDF)], [[0x8F], EUC, EUC]]
SHIFT_JIS = [
    [span(0xA1, 0xDF)],
    [[*span(0x81, 0x9F), *span(0xE0, 0xFC)], [*span(0x40, 0x7E), *span(0x80, 0xFC)]],
]
MULTIBYTE = {
    "big5": [[span(0xA1, 0xF9), [*span(0x40, 0x7E), *EUC]]],
    "cp932": SHIFT_JIS,
    "sjis": SHIFT_JIS,
    "eucjpms": JAPANESE_EUC,
    "ujis": JAPANESE_EUC,
    "euckr": [[span(0x81, 0xFE), [*span(0x41, 0x5A), *span(0x61, 0x7A), *span(0x81, 0xFE)]]],
    "gb2312": [[span(0xA1, 0xF7), EUC]],
    "gbk": [GBK],
    "gb18030": [GBK, [span(0x81, 0xFE), span(0x30, 0x39), span(0x81, 0xFE), span(0x30, 0x39)]],
}


def every_code(charset, width):
    if charset in UNICODE:
        last = 0x10FFFF if width == 4 else 0xFFFF
        return "".join(map(chr, [*span(0, 0xD7FF), *span(0xE000, last)])).encode(UNICODE[charset])
    if width == 1:
        return bytes(range(128 if charset == "ascii" else 256))
    shapes = [[range(128)], *MULTIBYTE[charset]]
    return b"".join(bytes(code) for shape in shapes for code in product(*shape))


def test_every_code_of_every_set(source):
    source.run("SET GLOBAL max_allowed_packet = 1 << 27")
    source.root = source.session()
    for charset, _, _, width in source.run("SHOW CHARACTER SET"):
        if charset != "binary":
            codes = every_code(charset, width)
            source.run(
                f"CREATE TABLE `{charset}` (id INT PRIMARY KEY, v LONGTEXT CHARSET {charset})",
                f"INSERT INTO `{charset}` VALUES (1, x'{codes.hex()}')",
            )
            assert source.run(f"SELECT LENGTH(v) FROM `{charset}`") == [(len(codes),)], charset
            source.assert_alike(charset)
            source.run(f"DROP TABLE `{charset}`")


def test_text_that_is_no_unicode(source):
    source.run("CREATE TABLE t (id INT PRIMARY KEY, u TEXT CHARSET ucs2, a TEXT CHARSET utf8)")
    with source.reader() as reader:
        source.run("INSERT INTO t VALUES (1, x'0041D83CDF750042', x'41EDA0BD42')")
        [(_, logged)] = images(source.chunks(reader))
    assert [logged] == source.snapshot(source.definition())
    assert logged[1] == "A??B"


@settings(derandomize=True, database=None)
@given(st.lists(st.one_of(st.binary(max_size=5), st.text(max_size=12).map(str.encode))))
def test_mending_keeps_every_valid_character(pieces):
    data = b"".join(pieces)
    mended = decode(data, Conversion())
    assert mended.replace("?", "") == data.decode(errors="ignore").replace("?", "")
