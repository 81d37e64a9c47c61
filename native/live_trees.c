/* The hash trees of tree.c, kept between checkpoints so that only the nodes above a change are hashed. */
#include "cache.h"

/* The tree over a sequence. */

static void touch(Level *level, size_t child)
{
    if (child / CHUNK_MEMBERS < level->stale.count)
        level->stale.items[child / CHUNK_MEMBERS] = true;
}

void chunks_touch(Chunks *chunks, size_t index)
{
    touch(&chunks->levels[0], index);
}

static int resize(Level *level, size_t width)
{
    if (RESERVE_TOTAL(level->hashes, width) < 0 || RESERVE_TOTAL(level->stale, width) < 0)
        return -1;
    for (size_t node = level->stale.count; node < width; node++)
        level->stale.items[node] = true;
    level->stale.count = width;
    return 0;
}

static int hash_chunk(Walk *walk, Part **parts, size_t count, Hash *hash)
{
    Bytes *scratch = &walk->space.scratch;
    scratch->count = 0;
    for (size_t index = 0; index < count; index++)
        if (bytes_append(scratch, parts[index]->summary, parts[index]->size) < 0)
            return -1;
    return hash_node(walk, ROLE_CHUNK, count, scratch->items, scratch->count, hash);
}

int chunks_root(Walk *walk, Branch *branch, Hash *root)
{
    Level *levels = branch->chunks.levels, *end = levels + Py_ARRAY_LENGTH(branch->chunks.levels);
    size_t below = branch->count;
    for (Level *level = levels;; level++) {
        size_t width = (below + CHUNK_MEMBERS - 1) / CHUNK_MEMBERS;
        if (width > 1 && width != level->stale.count)
            touch(level + 1, width - 1);
        if (resize(level, width) < 0)
            return -1;
        for (size_t node = 0; node < width; node++) {
            if (!level->stale.items[node])
                continue;
            size_t first = node * CHUNK_MEMBERS, count = Py_MIN(CHUNK_MEMBERS, below - first);
            Hash *hash = &level->hashes.items[node];
            int status = level == levels ? hash_chunk(walk, branch->parts.items + first, count, hash)
                                         : hash_node(walk, ROLE_CHUNKS, count, level[-1].hashes.items + first,
                                                     count * sizeof *hash, hash);
            if (status < 0)
                return -1;
            level->stale.items[node] = false;
            if (width > 1)
                touch(level + 1, node);
        }
        if ((below = width) == 1) {
            *root = level->hashes.items[0];
            while (++level < end)
                level->stale.count = 0;
            return 0;
        }
    }
}

void chunks_free(Chunks *chunks)
{
    for (size_t index = 0; index < Py_ARRAY_LENGTH(chunks->levels); index++) {
        RELEASE(chunks->levels[index].hashes);
        RELEASE(chunks->levels[index].stale);
    }
}

/* The tree over a mapping. A bucket is split or merged only when it is next hashed. */

Bucket *buckets_find(Bucket *bucket, uint32_t address)
{
    for (int depth = 0; bucket->children; depth++)
        bucket = &bucket->children[address_digit(address, depth)];
    return bucket;
}

/* Forget the hashes on the way to an address, and add `growth` to each count. Gives the last bucket. */
static Bucket *descend(Bucket *bucket, uint32_t address, int growth)
{
    for (int depth = 0;; bucket = &bucket->children[address_digit(address, depth++)]) {
        bucket->hashed = false;
        bucket->count += (size_t)growth;
        if (!bucket->children)
            return bucket;
    }
}

void buckets_touch(Bucket *root, uint32_t address)
{
    descend(root, address, 0);
}

int buckets_add(Bucket *root, Part *part)
{
    Bucket *bucket = descend(root, part->place, 1);
    part->filed = PUSH(bucket->parts, part) == 0;
    return part->filed ? 0 : -1;
}

void buckets_remove(Bucket *root, Part *part)
{
    Bucket *bucket = descend(root, part->place, -1);
    Part **found = bucket->parts.items, **end = found + bucket->parts.count--;
    while (*found != part)
        found++;
    memmove(found, found + 1, (size_t)(end - found - 1) * sizeof *found);
    part->filed = false;
}

static void free_children(Bucket *bucket)
{
    for (int digit = 0; bucket->children && digit < 16; digit++)
        buckets_free(&bucket->children[digit]);
    PyMem_Free(bucket->children);
    bucket->children = NULL;
}

void buckets_free(Bucket *bucket)
{
    free_children(bucket);
    RELEASE(bucket->parts);
}

static int split(Bucket *bucket, int depth)
{
    if (!(bucket->children = allocate_zeroed(16, sizeof *bucket)))
        return -1;
    for (size_t index = 0; index < bucket->parts.count; index++) {
        Part *part = bucket->parts.items[index];
        Bucket *child = &bucket->children[address_digit(part->place, depth)];
        if (PUSH(child->parts, part) < 0)
            return -1;
        child->count++;
    }
    RELEASE(bucket->parts);
    return 0;
}

static int merge(Bucket *bucket)
{
    for (int digit = 0; bucket->children && digit < 16; digit++) {
        Bucket *child = &bucket->children[digit];
        if (merge(child) < 0)
            return -1;
        for (size_t index = 0; index < child->parts.count; index++)
            if (PUSH(bucket->parts, child->parts.items[index]) < 0)
                return -1;
    }
    free_children(bucket);
    return 0;
}

/* An entry for each part under the bucket, just past the top of the walk's stack. */
static Entry *entries_of(Walk *walk, Bucket *bucket)
{
    if (merge(bucket) < 0 || RESERVE(walk->space.entries, bucket->count + 1) < 0)
        return NULL;
    Entry *entries = walk->space.entries.items + walk->space.entries.count;
    for (size_t index = 0; index < bucket->count; index++) {
        Part *part = bucket->parts.items[index];
        entries[index] = (Entry){part->summary, part->size, part->key_size, part->place, part};
    }
    return entries;
}

/* Parts that are kept in sorted order are quick to sort next time. */
static void keep_order(Bucket *bucket, const Entry *entries)
{
    for (size_t index = 0; index < bucket->count; index++)
        bucket->parts.items[index] = entries[index].part;
}

static int rehash(Walk *walk, Bucket *bucket, int depth)
{
    if (bucket->count <= BUCKET_ENTRIES || depth == ADDRESS_DIGITS) {
        Entry *entries = entries_of(walk, bucket);
        if (!entries || hash_bucket(walk, entries, bucket->count, &bucket->hash) < 0)
            return -1;
        keep_order(bucket, entries);
    } else {
        if (!bucket->children && split(bucket, depth) < 0)
            return -1;
        Hash hashes[16];
        for (int digit = 0; digit < 16; digit++) {
            Bucket *child = &bucket->children[digit];
            if (!child->hashed && rehash(walk, child, depth + 1) < 0)
                return -1;
            hashes[digit] = child->hash;
        }
        if (hash_node(walk, ROLE_BUCKETS, 16, hashes, sizeof hashes, &bucket->hash) < 0)
            return -1;
    }
    bucket->hashed = true;
    return 0;
}

int buckets_root(Walk *walk, Bucket *root, Hash *hash)
{
    if (!root->hashed && rehash(walk, root, 0) < 0)
        return -1;
    *hash = root->hash;
    return 0;
}

/* Write the entries of a mapping that is too small to be hashed. */
int buckets_write_inline(Walk *walk, Bucket *root)
{
    Entry *entries = entries_of(walk, root);
    if (!entries)
        return -1;
    if (sort_canonically(entries, root->count))
        keep_order(root, entries);
    for (size_t index = 0; index < root->count; index++)
        if (bytes_append(&walk->space.out, entries[index].bytes, entries[index].size) < 0)
            return -1;
    return 0;
}
