/* The bytes of each leaf and head, as lzreplay/_encoding/wire/messagepack.py defines them. */
#ifndef LZ_FRAMES_H
#define LZ_FRAMES_H

#include "vector.h"

enum { KIND_EXTENSION, TREE_EXTENSION };

/* A marker, and then the low `width` bytes of `number`, high byte first. */
static inline int frame_number(Bytes *out, int marker, uint64_t number, int width)
{
    if (RESERVE(*out, 9) < 0)
        return -1;
    char *next = out->items + out->count;
    out->count += 1 + (size_t)width;
    *next++ = (char)marker;
    while (width--)
        *next++ = (char)(number >> 8 * width);
    return 0;
}

static inline int frame_byte(Bytes *out, int byte)
{
    return frame_number(out, byte, 0, 0);
}

/* `marker` is that of a two-byte length. The next marker is that of a four-byte one. */
static inline int frame_long_head(Bytes *out, int marker, size_t size)
{
    if (size > UINT32_MAX) {
        PyErr_SetString(PyExc_OverflowError, "a length must be under 2**32");
        return -1;
    }
    return size <= UINT16_MAX ? frame_number(out, marker, size, 2) : frame_number(out, marker + 1, size, 4);
}

static inline int frame_array_head(Bytes *out, size_t count)
{
    return count < 16 ? frame_byte(out, 0x90 | (int)count) : frame_long_head(out, 0xDC, count);
}

static inline int frame_map_head(Bytes *out, size_t count)
{
    return count < 16 ? frame_byte(out, 0x80 | (int)count) : frame_long_head(out, 0xDE, count);
}

static inline int frame_text(Bytes *out, const char *text, size_t size)
{
    int status = size < 32    ? frame_byte(out, 0xA0 | (int)size)
                 : size < 256 ? frame_number(out, 0xD9, size, 1)
                              : frame_long_head(out, 0xDA, size);
    return status < 0 ? -1 : bytes_append(out, text, size);
}

static inline int frame_binary(Bytes *out, const char *data, size_t size)
{
    int status = size < 256 ? frame_number(out, 0xC4, size, 1) : frame_long_head(out, 0xC5, size);
    return status < 0 ? -1 : bytes_append(out, data, size);
}

static inline int frame_extension(Bytes *out, int code, const char *data, size_t size)
{
    int fixed = size == 1    ? 0xD4
                : size == 2  ? 0xD5
                : size == 4  ? 0xD6
                : size == 8  ? 0xD7
                : size == 16 ? 0xD8
                             : 0;
    int status = fixed ? frame_byte(out, fixed) : frame_number(out, 0xC7, size, 1);
    return status < 0 || frame_byte(out, code) < 0 ? -1 : bytes_append(out, data, size);
}

/* The start of a form that has `parts` members after its kind. */
static inline int frame_form(Bytes *out, const char *kind, size_t parts)
{
    return frame_array_head(out, 1 + parts) < 0 ? -1
                                                : frame_extension(out, KIND_EXTENSION, kind, strlen(kind));
}

static inline int frame_unsigned(Bytes *out, uint64_t value)
{
    return value < 128           ? frame_byte(out, (int)value)
           : value <= UINT8_MAX  ? frame_number(out, 0xCC, value, 1)
           : value <= UINT16_MAX ? frame_number(out, 0xCD, value, 2)
           : value <= UINT32_MAX ? frame_number(out, 0xCE, value, 4)
                                 : frame_number(out, 0xCF, value, 8);
}

static inline int frame_signed(Bytes *out, int64_t value)
{
    uint64_t bits = (uint64_t)value;
    return value >= 0           ? frame_unsigned(out, bits)
           : value >= -32       ? frame_byte(out, (int)(bits & 0xFF))
           : value >= INT8_MIN  ? frame_number(out, 0xD0, bits, 1)
           : value >= INT16_MIN ? frame_number(out, 0xD1, bits, 2)
           : value >= INT32_MIN ? frame_number(out, 0xD2, bits, 4)
                                : frame_number(out, 0xD3, bits, 8);
}

static inline int frame_real(Bytes *out, double value)
{
    uint64_t bits = UINT64_C(0x7FF8000000000000);
    if (value == value)
        memcpy(&bits, &value, sizeof bits);
    return frame_number(out, 0xCB, bits, 8);
}

/* The size of the head that begins with this byte, or 0 if it is not that of text. */
static inline size_t text_head_size(unsigned char first)
{
    return (first & 0xE0) == 0xA0 ? 1 : first == 0xD9 ? 2 : first == 0xDA ? 3 : first == 0xDB ? 5 : 0;
}

#endif
