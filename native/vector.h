/* Growable arrays. A zeroed one is empty. */
#ifndef LZ_VECTOR_H
#define LZ_VECTOR_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define VECTOR(Item)                                                                                         \
    struct {                                                                                                 \
        Item *items;                                                                                         \
        size_t count, capacity;                                                                              \
    }

typedef VECTOR(char) Bytes;
typedef VECTOR(PyObject *) Objects;

/* `items` is the address of a vector's pointer, of whatever type. */
static inline int vector_grow(void *items, size_t *capacity, size_t needed, size_t item_size)
{
    void *memory;
    size_t wanted = needed + needed / 2 + 4;
    memcpy(&memory, items, sizeof memory);
    if (wanted > PY_SSIZE_T_MAX / item_size || !(memory = PyMem_Realloc(memory, wanted * item_size))) {
        PyErr_NoMemory();
        return -1;
    }
    memcpy(items, &memory, sizeof memory);
    *capacity = wanted;
    return 0;
}

#define RESERVE_TOTAL(vector, total)                                                                         \
    ((total) <= (vector).capacity                                                                            \
         ? 0                                                                                                 \
         : vector_grow(&(vector).items, &(vector).capacity, (total), sizeof *(vector).items))
#define RESERVE(vector, more) RESERVE_TOTAL(vector, (vector).count + (more))
#define PUSH(vector, item) (RESERVE(vector, 1) < 0 ? -1 : ((vector).items[(vector).count++] = (item), 0))
#define RELEASE(vector)                                                                                      \
    (PyMem_Free((vector).items), (vector).items = NULL, (vector).count = (vector).capacity = 0)

static inline int bytes_append(Bytes *bytes, const void *data, size_t size)
{
    if (RESERVE(*bytes, size + 1) < 0)
        return -1;
    memcpy(bytes->items + bytes->count, data, size);
    bytes->count += size;
    return 0;
}

static inline void *allocate_zeroed(size_t count, size_t size)
{
    void *memory = PyMem_Calloc(count, size);
    return memory ? memory : PyErr_NoMemory();
}

/* Spreads objects over a table of `1 << bits` places. */
static inline size_t spread(const void *object, int bits)
{
    return (size_t)(((uint64_t)(uintptr_t)object * UINT64_C(0x9E3779B97F4A7C15)) >> (64 - bits));
}

#endif
