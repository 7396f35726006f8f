"""The dropout mask, written from its description in docs/attention.md."""

import numpy as np

LOW = 0xFFFFFFFF


def philox(key, counter):
    """Philox4x32-10 of a 64-bit key and four 32-bit words, which may be arrays."""
    c0, c1, c2, c3 = np.broadcast_arrays(*(np.asarray(word, np.uint64) for word in counter))
    k0, k1 = key & LOW, key >> 32
    for _ in range(10):
        first, second = c0 * 0xD2511F53, c2 * 0xCD9E8D57
        c0, c1, c2, c3 = second >> 32 ^ c1 ^ k0, second & LOW, first >> 32 ^ c3 ^ k1, first & LOW
        k0, k1 = (k0 + 0x9E3779B9) & LOW, (k1 + 0xBB67AE85) & LOW
    return np.stack([c0, c1, c2, c3])


def dropout_mask(shape, probability, seed, offset):
    """Which scores of [B, H, Sq, Skv] are kept."""
    batch, heads, rows, columns = shape
    seed, offset = seed % 2**64, offset % 2**64
    b, h, y, x = np.ogrid[:batch, :heads, : -(-rows // 16) * 8, : -(-columns // 16) * 4]
    stream = philox(seed, (offset & LOW, offset >> 32, b, h))
    words = philox(seed, (x, y, stream[0], stream[1])).astype(np.uint32)
    words = np.moveaxis(words, 0, 2)

    i, j = np.ogrid[:rows, :columns]
    word = words[:, :, i // 8 % 2 + j // 8 % 2 * 2, i // 16 * 8 + i % 8, j // 16 * 4 + j % 8 // 2]
    draw = np.where(j % 2, word >> 16, word & 0xFFFF)
    return draw >= int(probability * 65536 + 0.5)
