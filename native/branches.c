/* Follow a large container member by member, so that only those that changed are written and hashed.
 *
 * A branch assumes nothing about which container it is given next: a copy serves as well.
 */
#include "cache.h"

/* Take over one of the visited part's earlier branches, for choice the one that read this container. */
static Branch *claim(Walk *walk, PyObject *container, Shape shape)
{
    Visit *visit = walk->visit;
    Branch **chosen = NULL, *branch;
    for (Branch **link = &visit->spare; (branch = *link); link = &branch->next) {
        if (branch->is_mapping != is_mapping(shape) || branch->nesting != walk->nesting)
            continue;
        /* The list runs from the last written to the first, and containers tend to come in the same order. */
        chosen = link;
        if (branch->source == container)
            break;
    }
    if (chosen) {
        branch = *chosen;
        *chosen = branch->next;
    } else {
        if (!(branch = allocate_zeroed(1, sizeof *branch)))
            return NULL;
        branch->owner = visit->part;
        branch->is_mapping = is_mapping(shape);
        branch->nesting = walk->nesting;
    }
    branch->next = visit->part->branches;
    return visit->part->branches = branch;
}

static void forget_source(Lookout *lookout, Branch *branch)
{
    guards_free(lookout, branch->guard);
    journal_clear(lookout, &branch->journal);
    discard(lookout, branch->source);
    branch->guard = NULL;
    branch->source = NULL;
    branch->journal.complete = false;
}

/* Compare the container with the branch, member by member. No Python code runs meanwhile. */
static int read_whole(Walk *walk, Branch *branch, PyObject *container, Shape shape)
{
    Workspace *space = &walk->space;
    Lookout *lookout = walk->visit->lookout;
    forget_source(lookout, branch);
    int status;
    if (is_mapping(shape)) {
        Py_ssize_t count = push_members(walk, container, shape);
        if (count < 0)
            return -1;
        space->keys.count -= (size_t)count;
        space->values.count -= (size_t)count;
        status = align(lookout, branch, space->keys.items + space->keys.count,
                       space->values.items + space->values.count, (size_t)count);
    } else {
        status = align(lookout, branch, NULL, PySequence_Fast_ITEMS(container), (size_t)Py_SIZE(container));
    }
    if (status < 0 || shape == SHAPE_ITEMS || shape == SHAPE_FIELDS || shape == SHAPE_PAIRS)
        return status;
    branch->source = Py_NewRef(container);
    return guard_source(lookout, branch, shape);
}

/* Give the branch a part for each member that the container has now, and no other. */
static int read_members(Walk *walk, Branch *branch, PyObject *container, Shape shape)
{
    if (branch->source == container) {
        if (!branch->guard || !branch->guard->fired)
            return 0;
        if (branch->journal.complete && !branch->mutable_keys) {
            Py_ssize_t count = shape == SHAPE_SET ? PySet_GET_SIZE(container) : PyDict_GET_SIZE(container);
            branch->guard->fired = false;
            int followed = journal_follow(walk, branch, (size_t)count);
            if (followed)
                return followed < 0 ? -1 : 0;
        }
    }
    return read_whole(walk, branch, container, shape);
}

static int refresh_members(Walk *walk, Branch *branch)
{
    /* A member that goes stale again meanwhile waits for the next checkpoint, so this always ends. */
    Part *batch = branch->stale_members;
    if (!batch)
        return 0;
    batch->stale_link = &batch;
    branch->stale_members = NULL;
    int status = 0;
    while (batch && status >= 0)
        status = part_refresh(walk, walk->visit->lookout, batch);
    for (Part *part = batch; part; part = part->next_stale)
        part->stale = false;
    return status < 0 ? -1 : 0;
}

static int write_summary(Walk *walk, Branch *branch)
{
    Bytes *out = &walk->space.out;
    size_t start = out->count;
    if ((branch->is_mapping ? frame_map_head(out, branch->count) : frame_array_head(out, branch->count)) < 0)
        return -1;
    if (branch->size > INLINE_BYTES) {
        Hash root;
        int status = branch->is_mapping ? buckets_root(walk, &branch->buckets, &root)
                                        : chunks_root(walk, branch, &root);
        return status < 0 ? -1 : refer_to_root(walk, start, out->count, &root);
    }
    if (branch->is_mapping)
        return buckets_write_inline(walk, &branch->buckets);
    chunks_free(&branch->chunks);
    for (size_t index = 0; index < branch->count; index++)
        if (bytes_append(out, branch->parts.items[index]->summary, branch->parts.items[index]->size) < 0)
            return -1;
    return 0;
}

int write_branch(Walk *walk, PyObject *container, Shape shape)
{
    /* Its members may be mutable, and those that are not stale will not be counted. */
    walk->mutable_count++;
    add_work(walk, BRANCH_WORK);
    Branch *branch = claim(walk, container, shape);
    if (!branch || read_members(walk, branch, container, shape) < 0)
        return -1;
    branch->journal.limit = branch->count / 2 + 16;
    return refresh_members(walk, branch) < 0 ? -1 : write_summary(walk, branch);
}

void branches_free(Lookout *lookout, Branch *first)
{
    for (Branch *branch = first, *next; branch; branch = next) {
        next = branch->next;
        forget_source(lookout, branch);
        while (branch->members) {
            branch->members->filed = false;
            part_free(lookout, branch->members);
        }
        if (branch->is_mapping)
            buckets_free(&branch->buckets);
        else
            chunks_free(&branch->chunks);
        RELEASE(branch->keys);
        RELEASE(branch->values);
        RELEASE(branch->parts);
        PyMem_Free(branch);
    }
}

int branches_traverse(Branch *first, visitproc visit, void *arg)
{
    int status = 0;
    for (Branch *branch = first; branch && !status; branch = branch->next) {
        Py_VISIT(branch->source);
        for (size_t index = 0; index < branch->journal.edits.count; index++) {
            Py_VISIT(branch->journal.edits.items[index].key);
            Py_VISIT(branch->journal.edits.items[index].value);
        }
        status = guards_traverse(branch->guard, visit, arg);
        for (Part *part = branch->members; part && !status; part = part->next)
            status = part_traverse(part, visit, arg);
    }
    return status;
}
