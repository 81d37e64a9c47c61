/* A part: one value with its summary, which is written again only when it is stale. */
#include "cache.h"

enum { SPLIT_WORK = 128 };

/* Make the part stale, and only this part. */
void part_queue(Part *part)
{
    if (part->stale)
        return;
    part->stale = true;
    if (part->branch)
        LINK(&part->branch->stale_members, part, next_stale, stale_link);
}

static void unqueue(Part *part)
{
    if (part->stale && part->branch)
        UNLINK(part, next_stale, stale_link);
    part->stale = false;
}

/* Only a member of a mapping has a key. */
Part *part_new(Branch *branch, PyObject *key, PyObject *value)
{
    Part *part = allocate_zeroed(1, sizeof *part);
    if (!part)
        return NULL;
    part->key = Py_XNewRef(key);
    part->value = Py_NewRef(value);
    if ((part->branch = branch)) {
        LINK(&branch->members, part, next, link);
        branch->count++;
    }
    part_queue(part);
    return part;
}

static void set_key_state(Part *part, KeyState state)
{
    if (part->key_state == KEY_MUTABLE)
        part->branch->mutable_keys--;
    if (state == KEY_MUTABLE)
        part->branch->mutable_keys++;
    part->key_state = (uint8_t)state;
}

void part_free(Lookout *lookout, Part *part)
{
    Branch *branch = part->branch;
    unqueue(part);
    if (branch) {
        if (part->filed)
            buckets_remove(&branch->buckets, part);
        set_key_state(part, KEY_UNREAD);
        UNLINK(part, next, link);
        branch->count--;
        branch->size -= part->size;
    }
    guards_free(lookout, part->guards);
    branches_free(lookout, part->branches);
    discard(lookout, part->key);
    discard(lookout, part->value);
    PyMem_Free(part->summary);
    PyMem_Free(part);
}

static void replace(Lookout *lookout, Part *part, PyObject **field, PyObject *object)
{
    PyObject *old = *field;
    *field = Py_NewRef(object);
    discard(lookout, old);
    part_queue(part);
}

void part_set_key(Lookout *lookout, Part *part, PyObject *key)
{
    if (part->key != key) {
        replace(lookout, part, &part->key, key);
        set_key_state(part, KEY_UNREAD);
    }
}

void part_set_value(Lookout *lookout, Part *part, PyObject *value)
{
    if (part->value != value)
        replace(lookout, part, &part->value, value);
}

/* Tell the tree of the part's branch that its summary has changed. */
static int update_tree(Part *part, bool same_key)
{
    Branch *branch = part->branch;
    if (!branch->is_mapping) {
        chunks_touch(&branch->chunks, part->place);
    } else if (same_key) {
        buckets_touch(&branch->buckets, part->place);
    } else {
        if (part->filed)
            buckets_remove(&branch->buckets, part);
        part->place = address_of(part->summary, part->key_size);
        return buckets_add(&branch->buckets, part);
    }
    return 0;
}

/* Keep a summary, of which the first `key_size` bytes are the key's. Gives 1 if it differs from the last. */
int part_store(Part *part, const char *summary, size_t size, size_t key_size)
{
    if (part->summary && size == part->size && memcmp(summary, part->summary, size) == 0)
        return 0;
    bool same_key =
        part->filed && key_size == part->key_size && memcmp(summary, part->summary, key_size) == 0;
    char *kept = size == part->size ? part->summary : PyMem_Realloc(part->summary, size);
    if (!kept) {
        PyErr_NoMemory();
        return -1;
    }
    part->summary = memcpy(kept, summary, size);
    if (part->branch)
        part->branch->size += size - part->size;
    part->size = (uint32_t)size;
    part->key_size = (uint32_t)key_size;
    return part->branch && update_tree(part, same_key) < 0 ? -1 : 1;
}

static int write_key(Walk *walk, Part *part)
{
    if (part->key_state == KEY_IMMUTABLE)
        return bytes_append(&walk->space.out, part->summary, part->key_size);
    size_t mutable_count = walk->mutable_count;
    if (write_value(walk, part->key) < 0)
        return -1;
    set_key_state(part, mutable_count == walk->mutable_count ? KEY_IMMUTABLE : KEY_MUTABLE);
    return 0;
}

/* Write a stale part again. Gives 1 if its summary changed. After a failure, its whole cell must be freed. */
int part_refresh(Walk *walk, Lookout *lookout, Part *part)
{
    Bytes *out = &walk->space.out;
    Visit visit = {.lookout = lookout, .part = part, .spare = part->branches}, *outer = walk->visit;
    size_t start = out->count;
    /* A change that is made from here on, even by reading the value, makes it stale for next time. */
    unqueue(part);
    guards_free(lookout, part->guards);
    part->guards = NULL;
    part->branches = NULL;

    walk->visit = &visit;
    int status = part->key ? write_key(walk, part) : 0;
    size_t key_size = out->count - start;
    if (status == 0)
        status = write_value(walk, part->value);
    walk->visit = outer;

    branches_free(lookout, visit.spare);
    part->split |= visit.work > SPLIT_WORK;
    if (status == 0)
        status = part_store(part, out->items + start, out->count - start, key_size);
    out->count = start;
    return status;
}

int part_traverse(Part *part, visitproc visit, void *arg)
{
    Py_VISIT(part->key);
    Py_VISIT(part->value);
    int status = guards_traverse(part->guards, visit, arg);
    return status ? status : branches_traverse(part->branches, visit, arg);
}
