"""Decodes a chunk, written from epochfs-codec(5) alone. It is part of plain_reader."""

from typing import NamedTuple

import zstandard

RAW, ZSTD, FLOAT, SPARSE, CAST = range(5)
FLOAT16, BFLOAT16, FLOAT32 = 3, 4, 5
# W, M and D of each element.
ELEMENTS = {
    1: (8, 3, 2),
    2: (8, 2, 2),
    3: (16, 10, 2),
    4: (16, 7, 2),
    5: (32, 23, 1),
    6: (64, 52, 0),
}


class DamagedError(Exception):
    """The bytes break a rule of the specification."""


def require(condition, rule):
    if not condition:
        raise DamagedError(rule)


class Cursor:
    """Takes numbers and bytes from the front of `data`. It is true while any are left."""

    def __init__(self, data):
        self.data, self.at = data, 0

    def __bool__(self):
        return self.at < len(self.data)

    def take(self, size):
        self.at += size
        require(self.at <= len(self.data), "bytes run out")
        return self.data[self.at - size : self.at]

    def rest(self):
        return self.take(len(self.data) - self.at)

    def number(self, size):
        return int.from_bytes(self.take(size), "little")

    def varint(self):
        value = 0
        for shift in range(0, 70, 7):
            byte = self.number(1)
            value |= (byte & 127) << shift
            if byte < 128:
                return value % 2**64
        raise DamagedError("a varint has over ten bytes")

    def string(self):
        text = self.take(self.data.index(0, self.at) - self.at)
        self.take(1)
        return text


class Noise:
    def __init__(self, data):
        self.data, self.at = data, 0

    def take(self, bits):
        window = int.from_bytes(self.data[self.at // 8 : self.at // 8 + 9], "little")
        value = (window >> self.at % 8) % 2**bits
        self.at += bits
        return value


class Layout(NamedTuple):
    lanes: int
    precision: int
    shift: int
    contexts: int
    signs: int
    open: int


def read_table(coded, precision):
    """For each slot, its owner with that symbol's frequency and start."""
    slots, symbol = [], 0
    while len(slots) < 2**precision:
        frequency = coded.varint()
        require(symbol < 256 and frequency < 4096, "a table is out of range")
        slots += [(symbol, frequency, len(slots))] * frequency
        symbol += 1 if frequency else 1 + coded.number(1)
    require(len(slots) == 2**precision, "frequencies do not add up")
    return slots


def read_symbols(coded, layout, contexts):
    tables = [read_table(coded, layout.precision) for _ in range(layout.contexts)]
    states = [coded.number(4) for _ in range(layout.lanes)]
    require(all(2**15 <= x < 2**31 for x in states), "a state is out of range")
    symbols = []
    for i, context in enumerate(contexts):
        x = states[i % layout.lanes]
        slot = x % 2**layout.precision
        symbol, frequency, start = tables[context][slot]
        x = frequency * (x >> layout.precision) + slot - start
        states[i % layout.lanes] = x if x >= 2**15 else (x << 16) | coded.number(2)
        symbols.append(symbol)
    require(set(states) == {2**15} and not coded, "the symbols do not end cleanly")
    return symbols


def decode_floats(element, size, coded, base):
    w, m, d = ELEMENTS[element]
    width, top = w // 8, 2 ** (w - 1)
    layout = Layout(*coded.take(6))
    require(layout.lanes in (8, 16, 32, 64, 128), "lanes")
    require(layout.precision in (10, 11, 12) and layout.shift < w, "precision or shift")
    noise = Noise(coded.take(coded.number(4)))
    tail = coded.take(size % width)
    lowest = coded.varint()

    def alone(symbol):
        if symbol < 2:
            return symbol * top
        value = ((lowest + symbol - 2) << layout.open) | noise.take(layout.open)
        return (value & layout.signs) * top + ((value >> layout.signs) << layout.shift) % top

    def changed(symbol, b):
        c = symbol & 63
        require(c < (w - 1 - d) << d, "a symbol is too large")
        n = max((c >> d) - 1, 0)
        change = ((c - (n << d)) << n) | noise.take(n)
        if symbol & 64:
            change = -1 - change
        magnitude = (((b % top >> layout.shift) + change) << layout.shift) % top
        return (b // top ^ symbol >> 7) * top + magnitude

    if base is None:
        require(layout.contexts == 1 and layout.signs <= 1 and layout.open <= w - 7, "layout")
        require(lowest < 2 ** (w - layout.open), "the first bin")
        elements = map(alone, read_symbols(coded, layout, [0] * (size // width)))
    else:
        require(1 <= layout.contexts <= 16 and layout.signs == layout.open == 0, "layout")
        require(len(base) == size and lowest < 2 ** (w - 1 - m), "the base or its exponent")
        source = Cursor(base)
        old = [source.number(width) for _ in range(size // width)]
        contexts = [min(max((b % top >> m) - lowest, 0), layout.contexts - 1) for b in old]
        elements = map(changed, read_symbols(coded, layout, contexts), old)
    content = b"".join(value.to_bytes(width, "little") for value in elements)
    require(0 <= 8 * len(noise.data) - noise.at < 8, "the noise does not end cleanly")
    return content + tail


def sparse_lists(element, size, coded):
    """The number of entries, the tail, and the form and coded bytes of each list."""
    width = ELEMENTS[element][0] // 8
    listed, tail = coded.varint(), coded.take(size % width)
    lists = [(coded.number(1), coded.take(coded.number(4))) for _ in range(2 if listed else 0)]
    require(listed <= size // width // 2 and not coded, "too many entries, or bytes left over")
    return listed, tail, lists


def decode_list(element, form, coded, base):
    """The list's elements, each as bytes."""
    require(form in (1, 2) or (form == 0 and len(coded) == len(base)), "a list's form or size")
    if form:
        coded = decode_floats(element, len(base), Cursor(coded), base if form == 2 else None)
    return split(element, coded)


def split(element, content):
    width = ELEMENTS[element][0] // 8
    return [content[at : at + width] for at in range(0, len(content) - width + 1, width)]


def decode_sparse(element, size, coded, base):
    require(base is not None and len(base) == size, "the base")
    listed, tail, lists = sparse_lists(element, size, coded)
    elements = split(element, base)
    if listed:
        places = [-1]
        for gap in decode_list(FLOAT16, *lists[0], bytes(2 * listed)):
            places.append(places[-1] + 1 + int.from_bytes(gap, "little"))
        require(places[-1] < len(elements), "the gaps lead past the end")
        old = b"".join(elements[place] for place in places[1:])
        for place, value in zip(places[1:], decode_list(element, *lists[1], old), strict=True):
            elements[place] = value
    return b"".join(elements) + tail


def nearest(number, bits):
    return (number + 2 ** (bits - 1) - 1 + (number >> bits) % 2) >> bits


def narrow(element, x):
    sign, m = x >> 31 << 15, x % 2**31
    if element == BFLOAT16:
        return 0x7FC0 if m > 0x7F800000 else sign | nearest(m, 16)
    if m > 0x7F800000:
        return sign | 0x7E00
    if m >= 113 << 23:
        return sign | min(nearest(m - (112 << 23), 13), 0x7C00)
    return sign | nearest(2**23 + m % 2**23, 126 - (m >> 23))


def widen(element, x):
    sign, m = x >> 15 << 31, x % 2**15
    if element == BFLOAT16:
        return x << 16
    if m >= 0x400:
        return sign | (m << 13) + ((224 if m >= 0x7C00 else 112) << 23)
    n = m.bit_length()
    return sign | (m and (m << 24 - n) + (101 + n << 23))


def decode_cast(element, size, coded, base):
    source, method = coded.take(2)
    require({source, element} in ({FLOAT32, FLOAT16}, {FLOAT32, BFLOAT16}), "the types of a cast")
    require(method in (FLOAT, SPARSE), "the method within a cast")
    require(base is not None and len(base) % (ELEMENTS[source][0] // 8) == 0, "the base")
    numbers = [int.from_bytes(old, "little") for old in split(source, base)]
    if source == FLOAT32:
        cast = b"".join(narrow(element, x).to_bytes(2, "little") for x in numbers)
    else:
        cast = b"".join(widen(source, x).to_bytes(4, "little") for x in numbers)
    return decode(method, element, size, coded.rest(), cast)


def decode(method, element, size, coded, base):
    """The content. `base` is that of the base, or None."""
    if method == RAW:
        return coded
    if method == ZSTD:
        prefix = base and zstandard.ZstdCompressionDict(base, zstandard.DICT_TYPE_RAWCONTENT)
        return zstandard.ZstdDecompressor(prefix).decompress(coded, size, allow_extra_data=False)
    if method == CAST:
        return decode_cast(element, size, Cursor(coded), base)
    require(method in (FLOAT, SPARSE) and element in ELEMENTS, "unknown method or element")
    return (decode_floats if method == FLOAT else decode_sparse)(element, size, Cursor(coded), base)
