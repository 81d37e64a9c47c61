/* Apply the known changes of a large dict or set to its branch, without reading the other members. */
#include "cache.h"

enum { BLOCK_PLACES = 64 };

/* This cannot fail: a journal that misses an edit is no longer complete, and is not followed. */
void journal_add(Journal *journal, PyObject *key, PyObject *value, bool added)
{
    if (!journal->complete)
        return;
    if (journal->edits.count == journal->edits.capacity) {
        size_t capacity = 2 * journal->edits.capacity + 4;
        Edit *grown = journal->edits.count > journal->limit
                          ? NULL
                          : PyMem_Realloc(journal->edits.items, capacity * sizeof *grown);
        if (!grown) {
            journal->complete = false;
            return;
        }
        journal->edits.items = grown;
        journal->edits.capacity = capacity;
    }
    journal->edits.items[journal->edits.count++] = (Edit){Py_NewRef(key), Py_XNewRef(value), added};
}

void journal_clear(Lookout *lookout, Journal *journal)
{
    for (size_t index = 0; index < journal->edits.count; index++) {
        discard(lookout, journal->edits.items[index].key);
        discard(lookout, journal->edits.items[index].value);
    }
    RELEASE(journal->edits);
}

/* Note how a set's table differs from `before`, a copy of the same size, and bring the copy up to date. */
void journal_set_changes(Journal *journal, setentry *before, const PySetObject *set)
{
    size_t places = (size_t)set->mask + 1, block = Py_MIN(places, BLOCK_PLACES);
    for (size_t first = 0; first < places && journal->complete; first += block) {
        if (memcmp(before + first, set->table + first, block * sizeof *before) == 0)
            continue;
        for (size_t place = first; place < first + block; place++) {
            PyObject *old = set_entry_key(&before[place]), *now = set_entry_key(&set->table[place]);
            if (old && old != now)
                journal_add(journal, old, NULL, false);
            if (now && old != now)
                journal_add(journal, now, Py_None, true);
            before[place] = set->table[place];
        }
    }
}

/* Find the part whose key the container took `key` for. The summary of `key` is given. */
static int find_part(Branch *branch, PyObject *key, const char *summary, size_t size, Part **found)
{
    uint32_t address = address_of(summary, size);
    Bucket *bucket = buckets_find(&branch->buckets, address);
    Part *alike = NULL;
    for (size_t index = 0; index < bucket->parts.count; index++) {
        Part *part = bucket->parts.items[index];
        if (part->place != address || part->key_size != size || memcmp(part->summary, summary, size) != 0)
            continue;
        alike = part;
        if (part->key == key)
            break;
    }
    /* Two NaNs have one summary, but are two keys. */
    int equal = alike ? PyObject_RichCompareBool(alike->key, key, Py_EQ) : 0;
    *found = equal > 0 ? alike : NULL;
    return equal < 0 ? -1 : 0;
}

/* Gives 1 if the edit was applied, and 0 if it is not certain which member it touched. */
static int apply(Walk *walk, Lookout *lookout, Branch *branch, const Edit *edit)
{
    Bytes *out = &walk->space.out;
    size_t start = out->count, mutable_count = walk->mutable_count;
    if (write_value(walk, edit->key) < 0)
        return -1;
    size_t size = out->count - start;
    const char *summary = out->items + start;
    out->count = start;
    if (mutable_count != walk->mutable_count)
        return 0;
    Part *part;
    if (edit->added) {
        /* Until it is refreshed, its summary is that of its key alone. */
        if (!(part = part_new(branch, edit->key, edit->value)) || part_store(part, summary, size, size) < 0)
            return -1;
        part->key_state = KEY_IMMUTABLE;
        return 1;
    }
    if (find_part(branch, edit->key, summary, size, &part) < 0)
        return -1;
    if (part && edit->value)
        part_set_value(lookout, part, edit->value);
    else if (part)
        part_free(lookout, part);
    return part != NULL;
}

/* Gives 1 if the branch now matches its source, and 0 if that must be read whole. All keys are immutable. */
int journal_follow(Walk *walk, Branch *branch, size_t expected_count)
{
    Visit *visit = walk->visit;
    /* Writing a key can run Python code, whose edits belong to the next checkpoint. */
    Journal taken = branch->journal;
    memset(&branch->journal.edits, 0, sizeof taken.edits);
    branch->in_order = false;
    walk->visit = NULL;
    int status = 1;
    for (size_t index = 0; index < taken.edits.count && status == 1; index++)
        status = apply(walk, visit->lookout, branch, &taken.edits.items[index]);
    walk->visit = visit;
    journal_clear(visit->lookout, &taken);
    /* A key with no encoding may have come and gone. If it is still there, reading the whole finds it. */
    if (status < 0 && PyErr_ExceptionMatches(walk->writer->gives_up)) {
        PyErr_Clear();
        return 0;
    }
    return status == 1 ? branch->count == expected_count : status;
}
