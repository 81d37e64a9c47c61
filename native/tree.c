/* Order and hash a container's members from scratch, as lzreplay/_encoding/wire/hash_tree.py defines. */
#include "walk.h"

enum { NODE_HEAD_BYTES = 5, LONGEST_HEAD_BYTES = 5 };

static PyObject *reset_name, *update_name, *digest_name, *digest_size;
static uint32_t crc_table[256];

int tree_init(void)
{
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int bit = 0; bit < 8; bit++)
            crc = crc & 1 ? (crc >> 1) ^ 0xEDB88320 : crc >> 1;
        crc_table[byte] = crc;
    }
    reset_name = PyUnicode_InternFromString("reset");
    update_name = PyUnicode_InternFromString("update");
    digest_name = PyUnicode_InternFromString("digest");
    digest_size = PyLong_FromLong(DIGEST_BYTES);
    return reset_name && update_name && digest_name && digest_size ? 0 : -1;
}

/* The CRC-32 that zlib gives. */
uint32_t address_of(const char *key, size_t size)
{
    uint32_t crc = UINT32_MAX;
    while (size--)
        crc = crc_table[(crc ^ (unsigned char)*key++) & 0xFF] ^ (crc >> 8);
    return ~crc;
}

void hasher_clear(Hasher *hasher)
{
    Py_CLEAR(hasher->reset);
    Py_CLEAR(hasher->update);
    Py_CLEAR(hasher->digest);
}

int hasher_bind(Hasher *hasher, PyObject *blake3)
{
    if ((hasher->reset = PyObject_GetAttr(blake3, reset_name)) &&
        (hasher->update = PyObject_GetAttr(blake3, update_name)) &&
        (hasher->digest = PyObject_GetAttr(blake3, digest_name)))
        return 0;
    hasher_clear(hasher);
    return -1;
}

static int call(PyObject *method, PyObject *argument)
{
    PyObject *result = PyObject_Vectorcall(method, &argument, argument != NULL, NULL);
    Py_XDECREF(result);
    return result ? 0 : -1;
}

/* Resetting a hasher costs half as much as making one. */
PyObject *digest_with(Hasher *hasher, PyObject *data, bool short_digest)
{
    if (call(hasher->reset, NULL) < 0 || call(hasher->update, data) < 0)
        return NULL;
    PyObject *digest = PyObject_Vectorcall(hasher->digest, &digest_size, short_digest, NULL);
    if (digest && !(PyBytes_Check(digest) && Py_SIZE(digest) == (short_digest ? DIGEST_BYTES : HASH_BYTES))) {
        Py_DECREF(digest);
        return PyErr_Format(PyExc_TypeError, "the hasher gave no digest of the expected size");
    }
    return digest;
}

static int make_hasher(Walk *walk)
{
    PyObject *blake3 = PyObject_CallNoArgs(walk->writer->new_hasher);
    int status = blake3 ? hasher_bind(&walk->hasher, blake3) : -1;
    Py_XDECREF(blake3);
    return status;
}

int hash_node(Walk *walk, Role role, size_t children, const void *data, size_t size, Hash *hash)
{
    if (!walk->hasher.digest && make_hasher(walk) < 0)
        return -1;
    PyObject *node = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)(NODE_HEAD_BYTES + size));
    if (!node)
        return -1;
    char *bytes = PyBytes_AS_STRING(node);
    bytes[0] = (char)role;
    for (int index = 1; index < NODE_HEAD_BYTES; index++)
        bytes[index] = (char)(children >> 8 * (NODE_HEAD_BYTES - 1 - index));
    if (size)
        memcpy(bytes + NODE_HEAD_BYTES, data, size);
    PyObject *digest = digest_with(&walk->hasher, node, false);
    Py_DECREF(node);
    if (!digest)
        return -1;
    memcpy(hash->bytes, PyBytes_AS_STRING(digest), HASH_BYTES);
    Py_DECREF(digest);
    walk->hashed_count++;
    return 0;
}

static inline int compare_bytes(const char *one, size_t one_size, const char *other, size_t other_size)
{
    if (one_size && other_size && *one != *other)
        return (unsigned char)*one - (unsigned char)*other;
    int order = memcmp(one, other, Py_MIN(one_size, other_size));
    return order ? order : (one_size > other_size) - (one_size < other_size);
}

/* Text keys come first, by code point. The values order the entries whose keys are alike. */
static int compare_canonically(const void *left, const void *right)
{
    const Entry *one = left, *other = right;
    size_t head = text_head_size((unsigned char)one->bytes[0]);
    size_t other_head = text_head_size((unsigned char)other->bytes[0]);
    if (!head != !other_head)
        return head ? -1 : 1;
    int order = compare_bytes(one->bytes + head, one->key_size - head, other->bytes + other_head,
                              other->key_size - other_head);
    return order ? order
                 : compare_bytes(one->bytes + one->key_size, one->size - one->key_size,
                                 other->bytes + other->key_size, other->size - other->key_size);
}

static int compare_by_address(const void *left, const void *right)
{
    const Entry *one = left, *other = right;
    if (one->address != other->address)
        return one->address < other->address ? -1 : 1;
    return compare_bytes(one->bytes, one->size, other->bytes, other->size);
}

/* Insertion is quickest for entries that are few or nearly in order. Gives whether any moved. */
static inline bool sort(Entry *entries, size_t count, int (*compare)(const void *, const void *))
{
    size_t moves = 0;
    for (size_t next = 1; next < count; next++) {
        Entry entry = entries[next];
        size_t place = next;
        for (; place && compare(&entries[place - 1], &entry) > 0; place--, moves++)
            entries[place] = entries[place - 1];
        entries[place] = entry;
        if (moves > 2 * count + 64) {
            qsort(entries, count, sizeof *entries, compare);
            break;
        }
    }
    return moves > 0;
}

bool sort_canonically(Entry *entries, size_t count)
{
    return sort(entries, count, compare_canonically);
}

/* Sorts the entries, whose addresses must be set. */
int hash_bucket(Walk *walk, Entry *entries, size_t count, Hash *hash)
{
    Bytes *scratch = &walk->space.scratch;
    sort(entries, count, compare_by_address);
    scratch->count = 0;
    for (size_t index = 0; index < count; index++) {
        char digits[ADDRESS_DIGITS];
        for (int depth = 0; depth < ADDRESS_DIGITS; depth++)
            digits[depth] = "0123456789abcdef"[address_digit(entries[index].address, depth)];
        if (bytes_append(scratch, digits, sizeof digits) < 0 ||
            bytes_append(scratch, entries[index].bytes, entries[index].size) < 0)
            return -1;
    }
    return hash_node(walk, ROLE_BUCKET, count, scratch->items, scratch->count, hash);
}

/* Replace the output from `head_start` on with a reference: the container's head, and then its root. */
int refer_to_root(Walk *walk, size_t head_start, size_t head_end, const Hash *root)
{
    Bytes *out = &walk->space.out;
    char reference[LONGEST_HEAD_BYTES + HASH_BYTES];
    size_t head_size = head_end - head_start;
    memcpy(reference, out->items + head_start, head_size);
    memcpy(reference + head_size, root->bytes, HASH_BYTES);
    out->count = head_start;
    return frame_extension(out, TREE_EXTENSION, reference, head_size + HASH_BYTES);
}

int summarize_leaf(Walk *walk, size_t start)
{
    Bytes *out = &walk->space.out;
    Hash root;
    if (hash_node(walk, ROLE_LEAF, 1, out->items + start, out->count - start, &root) < 0)
        return -1;
    return refer_to_root(walk, start, start, &root);
}

/* The members are at the end of the output. `chunk_starts` has the offset of every 64th. */
int summarize_array(Walk *walk, size_t head_start, size_t count, const size_t *chunk_starts)
{
    Bytes *out = &walk->space.out;
    size_t width = (count + CHUNK_MEMBERS - 1) / CHUNK_MEMBERS;
    Hash *level = allocate_zeroed(width, sizeof *level);
    int status = level ? 0 : -1;
    for (size_t chunk = 0; chunk < width && status == 0; chunk++) {
        size_t start = chunk_starts[chunk], end = chunk + 1 < width ? chunk_starts[chunk + 1] : out->count;
        size_t members = Py_MIN(CHUNK_MEMBERS, count - chunk * CHUNK_MEMBERS);
        status = hash_node(walk, ROLE_CHUNK, members, out->items + start, end - start, &level[chunk]);
    }
    for (; width > 1; width = (width + CHUNK_MEMBERS - 1) / CHUNK_MEMBERS)
        for (size_t first = 0; first < width && status == 0; first += CHUNK_MEMBERS) {
            size_t children = Py_MIN(CHUNK_MEMBERS, width - first);
            status = hash_node(walk, ROLE_CHUNKS, children, level + first, children * sizeof *level,
                               &level[first / CHUNK_MEMBERS]);
        }
    if (status == 0)
        status = refer_to_root(walk, head_start, chunk_starts[0], level);
    PyMem_Free(level);
    return status;
}

/* `spare` has room for as many entries. Each level deals them out from one array to the other. */
static int hash_buckets(Walk *walk, Entry *entries, Entry *spare, size_t count, int depth, Hash *hash)
{
    if (count <= BUCKET_ENTRIES || depth == ADDRESS_DIGITS)
        return hash_bucket(walk, entries, count, hash);
    size_t sizes[16] = {0}, ends[16], total = 0;
    for (size_t index = 0; index < count; index++)
        sizes[address_digit(entries[index].address, depth)]++;
    for (int digit = 0; digit < 16; total += sizes[digit++])
        ends[digit] = total;
    for (size_t index = 0; index < count; index++)
        spare[ends[address_digit(entries[index].address, depth)]++] = entries[index];
    Hash children[16];
    for (int digit = 0; digit < 16; digit++) {
        size_t first = ends[digit] - sizes[digit];
        if (hash_buckets(walk, spare + first, entries + first, sizes[digit], depth + 1, &children[digit]) < 0)
            return -1;
    }
    return hash_node(walk, ROLE_BUCKETS, 16, children, sizeof children, hash);
}

/* The entries are at the end of the output, in the order that they were written. */
int summarize_mapping(Walk *walk, size_t head_start, Entry *entries, size_t count)
{
    size_t head_end = (size_t)(entries[0].bytes - walk->space.out.items);
    Entry *spare = allocate_zeroed(count, sizeof *spare);
    if (!spare)
        return -1;
    for (size_t index = 0; index < count; index++)
        entries[index].address = address_of(entries[index].bytes, entries[index].key_size);
    Hash root;
    int status = hash_buckets(walk, entries, spare, count, 0, &root);
    PyMem_Free(spare);
    return status < 0 ? -1 : refer_to_root(walk, head_start, head_end, &root);
}
