/* Match a branch's parts to the members that its container has now.
 *
 * A member is known by its address: that of its key in a mapping, and of its value in a sequence.
 * Any matching would be correct, since a part that gets another key or value goes stale. A good one
 * leaves few parts stale.
 */
#include "cache.h"

enum { BLOCK_MEMBERS = 64 };

typedef struct {
    Lookout *lookout;
    Branch *branch;
    /* The stretch that differs. It begins at `first`, and the arrays below begin there too. */
    size_t first, old_count, new_count;
    PyObject **old_identities, **keys, **values, **identities;
    Part **old_parts; /* NULL once matched. */
    Part **new_parts; /* NULL until matched. */
} Stretch;

static size_t common_prefix(PyObject **one, PyObject **other, size_t limit)
{
    size_t count = 0;
    while (count + BLOCK_MEMBERS <= limit &&
           memcmp(one + count, other + count, BLOCK_MEMBERS * sizeof *one) == 0)
        count += BLOCK_MEMBERS;
    while (count < limit && one[count] == other[count])
        count++;
    return count;
}

static size_t common_suffix(PyObject **one_end, PyObject **other_end, size_t limit)
{
    size_t count = 0;
    while (count + BLOCK_MEMBERS <= limit &&
           memcmp(one_end - count - BLOCK_MEMBERS, other_end - count - BLOCK_MEMBERS,
                  BLOCK_MEMBERS * sizeof *one_end) == 0)
        count += BLOCK_MEMBERS;
    while (count < limit && *(one_end - count - 1) == *(other_end - count - 1))
        count++;
    return count;
}

static void move_to(Branch *branch, Part *part, size_t index)
{
    part->place = (uint32_t)index;
    chunks_touch(&branch->chunks, index);
}

static void assign(Stretch *stretch, size_t index, Part *part)
{
    stretch->new_parts[index] = part;
    part_set_value(stretch->lookout, part, stretch->values[index]);
    if (stretch->keys)
        part_set_key(stretch->lookout, part, stretch->keys[index]);
    else
        move_to(stretch->branch, part, stretch->first + index);
}

static Part *take(Stretch *stretch, size_t old_index)
{
    Part *part = stretch->old_parts[old_index];
    stretch->old_parts[old_index] = NULL;
    return part;
}

/* Gives how many members stayed where they were. */
static size_t match_unmoved(Stretch *stretch)
{
    size_t matched = 0;
    for (size_t index = 0; index < Py_MIN(stretch->old_count, stretch->new_count); index++) {
        if (stretch->old_identities[index] != stretch->identities[index])
            continue;
        Part *part = stretch->new_parts[index] = take(stretch, index);
        if (stretch->keys)
            part_set_value(stretch->lookout, part, stretch->values[index]);
        matched++;
    }
    return matched;
}

static int match_moved(Stretch *stretch, size_t unmatched)
{
    int bits = 1;
    while (unmatched >> bits)
        bits++;
    /* Chains of old indexes, each one more than the index so that 0 ends a chain. */
    uint32_t *heads = allocate_zeroed(((size_t)1 << bits) + stretch->old_count, sizeof *heads);
    if (!heads)
        return -1;
    uint32_t *next = heads + ((size_t)1 << bits);
    for (size_t index = stretch->old_count; index--;)
        if (stretch->old_parts[index]) {
            uint32_t *head = &heads[spread(stretch->old_identities[index], bits)];
            next[index] = *head;
            *head = (uint32_t)index + 1;
        }
    for (size_t index = 0; index < stretch->new_count; index++) {
        if (stretch->new_parts[index])
            continue;
        uint32_t *link = &heads[spread(stretch->identities[index], bits)];
        while (*link && stretch->old_identities[*link - 1] != stretch->identities[index])
            link = &next[*link - 1];
        if (*link) {
            assign(stretch, index, take(stretch, *link - 1));
            *link = next[*link - 1];
        }
    }
    PyMem_Free(heads);
    return 0;
}

/* A new member is often a copy of the one that it replaces, so it takes over that one's part. */
static int match_rest(Stretch *stretch)
{
    size_t old_index = 0;
    for (size_t index = 0; index < stretch->new_count; index++) {
        if (stretch->new_parts[index])
            continue;
        while (old_index < stretch->old_count && !stretch->old_parts[old_index])
            old_index++;
        Part *part = old_index < stretch->old_count
                         ? take(stretch, old_index)
                         : part_new(stretch->branch, stretch->keys ? stretch->keys[index] : NULL,
                                    stretch->values[index]);
        if (!part)
            return -1;
        assign(stretch, index, part);
    }
    for (; old_index < stretch->old_count; old_index++)
        if (stretch->old_parts[old_index])
            part_free(stretch->lookout, take(stretch, old_index));
    return 0;
}

/* In an array of pointers, put `replacement` in place of the stretch, and move the `after` that follow it. */
static void splice(void *array, const Stretch *stretch, const void *replacement, size_t after)
{
    size_t size = sizeof(void *);
    char *start = (char *)array + stretch->first * size;
    if (stretch->new_count != stretch->old_count)
        memmove(start + stretch->new_count * size, start + stretch->old_count * size, after * size);
    if (stretch->new_count)
        memcpy(start, replacement, stretch->new_count * size);
}

static int replace_stretch(Stretch *stretch, size_t after)
{
    Branch *branch = stretch->branch;
    if (!(stretch->new_parts = allocate_zeroed(stretch->new_count + 1, sizeof(Part *))))
        return -1;
    size_t matched = match_unmoved(stretch), unmatched = stretch->old_count - matched;
    int status = unmatched && matched < stretch->new_count ? match_moved(stretch, unmatched) : 0;
    if (status == 0 && (status = match_rest(stretch)) == 0) {
        splice(branch->parts.items, stretch, stretch->new_parts, after);
        splice(branch->values.items, stretch, stretch->values, after);
        if (stretch->keys)
            splice(branch->keys.items, stretch, stretch->keys, after);
    }
    PyMem_Free(stretch->new_parts);
    return status;
}

/* Make room for `count` members, and list those that the branch has if a journal left the lists behind. */
static int prepare(Branch *branch, size_t count)
{
    size_t room = Py_MAX(count, branch->count) + 1;
    if (room > UINT32_MAX)
        return give_up();
    if (RESERVE_TOTAL(branch->parts, room) < 0 || RESERVE_TOTAL(branch->values, room) < 0 ||
        (branch->is_mapping && RESERVE_TOTAL(branch->keys, room) < 0))
        return -1;
    size_t index = branch->count;
    for (Part *part = branch->members; part && !branch->in_order; part = part->next) {
        branch->parts.items[--index] = part;
        branch->keys.items[index] = part->key;
        branch->values.items[index] = part->value;
    }
    branch->in_order = true;
    return 0;
}

/* With the keys in place, find the values that were replaced. */
static void update_values(Lookout *lookout, Branch *branch, PyObject **values)
{
    PyObject **known = branch->values.items;
    for (size_t index = 0;
         (index += common_prefix(known + index, values + index, branch->count - index)) < branch->count;)
        part_set_value(lookout, branch->parts.items[index], known[index] = values[index]);
}

/* The members are borrowed references. `keys` is NULL for a sequence. */
int align(Lookout *lookout, Branch *branch, PyObject **keys, PyObject **values, size_t count)
{
    static PyObject *no_members[1];
    if (prepare(branch, count) < 0)
        return -1;
    if (!values)
        values = no_members;
    PyObject **old = keys ? branch->keys.items : branch->values.items, **now = keys ? keys : values;
    size_t old_count = branch->count, shorter = Py_MIN(old_count, count);
    size_t first = common_prefix(old, now, shorter);
    size_t after = common_suffix(old + old_count, now + count, shorter - first);
    Stretch stretch = {
        .lookout = lookout,
        .branch = branch,
        .first = first,
        .old_count = old_count - first - after,
        .new_count = count - first - after,
        .old_identities = old + first,
        .old_parts = branch->parts.items + first,
        .identities = now + first,
        .keys = keys ? keys + first : NULL,
        .values = values + first,
    };
    if ((stretch.old_count || stretch.new_count) && replace_stretch(&stretch, after) < 0)
        return -1;
    if (keys) {
        update_values(lookout, branch, values);
    } else if (count != old_count && count) {
        for (size_t index = count - after; index < count; index++)
            move_to(branch, branch->parts.items[index], index);
        chunks_touch(&branch->chunks, count - 1);
    }
    return 0;
}
