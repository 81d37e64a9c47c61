/* Write a container's members one after another, or hand a large one to its branch. */
#include "cache.h"

enum { LARGE_MEMBERS = 64 };

static Py_ssize_t member_count(PyObject *container, Shape shape)
{
    switch (shape) {
    case SHAPE_DICT:
    case SHAPE_FIELDS: return PyDict_GET_SIZE(container);
    case SHAPE_SET:
    case SHAPE_FROZENSET: return PySet_GET_SIZE(container);
    case SHAPE_PAIRS: break;
    default: return Py_SIZE(container);
    }
    if (PyTuple_GET_SIZE(container) != 2)
        return give_up();
    PyObject *keys = PyTuple_GET_ITEM(container, 0), *values = PyTuple_GET_ITEM(container, 1);
    bool paired = PyList_Check(keys) && PyList_Check(values) && Py_SIZE(keys) == Py_SIZE(values);
    return paired ? Py_SIZE(keys) : give_up();
}

static void copy_items(PyObject **to, PyObject *sequence)
{
    if (Py_SIZE(sequence))
        memcpy(to, PySequence_Fast_ITEMS(sequence), (size_t)Py_SIZE(sequence) * sizeof *to);
}

/* Push borrowed references to the values, and to a mapping's keys. Gives how many members there are. */
Py_ssize_t push_members(Walk *walk, PyObject *container, Shape shape)
{
    Workspace *space = &walk->space;
    Py_ssize_t count = member_count(container, shape), position = 0;
    if (count < 0 || RESERVE(space->values, (size_t)count + 1) < 0 ||
        RESERVE(space->keys, (size_t)count + 1) < 0)
        return -1;
    PyObject **keys = space->keys.items + space->keys.count,
             **values = space->values.items + space->values.count;
    if (!is_mapping(shape)) {
        copy_items(values, container);
    } else if (shape == SHAPE_PAIRS) {
        copy_items(keys, PyTuple_GET_ITEM(container, 0));
        copy_items(values, PyTuple_GET_ITEM(container, 1));
    } else if (shape == SHAPE_DICT || shape == SHAPE_FIELDS) {
        for (Py_ssize_t index = 0; index < count; index++)
            if (!PyDict_Next(container, &position, keys + index, values + index))
                return give_up();
    } else {
        const setentry *entry = ((PySetObject *)container)->table;
        for (Py_ssize_t index = 0; index < count; entry++)
            if (set_entry_key(entry)) {
                keys[index] = entry->key;
                values[index++] = Py_None;
            }
    }
    space->values.count += (size_t)count;
    if (is_mapping(shape))
        space->keys.count += (size_t)count;
    return count;
}

/* Take references to the top of a stack, since writing one member can run code that removes another. */
static void hold(Objects *stack, size_t count)
{
    for (size_t index = stack->count - count; index < stack->count; index++)
        Py_INCREF(stack->items[index]);
}

static void pop_held(Objects *stack, size_t count)
{
    while (count--) {
        PyObject *held = stack->items[--stack->count];
        Py_DECREF(held);
    }
}

static int write_kind(Bytes *out, PyObject *kind)
{
    if (!PyUnicode_Check(kind) || !PyUnicode_IS_COMPACT_ASCII(kind) || PyUnicode_GET_LENGTH(kind) > 255)
        return give_up();
    return frame_extension(out, KIND_EXTENSION, PyUnicode_DATA(kind), (size_t)PyUnicode_GET_LENGTH(kind));
}

/* The members are the top `count` values. */
static int write_array(Walk *walk, size_t count, bool is_form)
{
    Workspace *space = &walk->space;
    size_t start = space->out.count, first = space->values.count - count, first_cut = space->cuts.count;
    int status = frame_array_head(&space->out, count);
    size_t body = space->out.count;
    for (size_t index = 0; index < count && status == 0; index++) {
        PyObject *member = space->values.items[first + index];
        if (index % CHUNK_MEMBERS == 0 && PUSH(space->cuts, space->out.count) < 0)
            status = -1;
        else
            status = is_form && index == 0 ? write_kind(&space->out, member) : write_value(walk, member);
    }
    if (status == 0 && walk->summarize && space->out.count - body > INLINE_BYTES)
        status = summarize_array(walk, start, count, space->cuts.items + first_cut);
    space->cuts.count = first_cut;
    return status;
}

/* The entries lie in the output from `body` on, in the order that they were written. */
static int finish_mapping(Walk *walk, size_t start, size_t body, Entry *entries, size_t count)
{
    Workspace *space = &walk->space;
    size_t size = space->out.count - body;
    const char *next = space->out.items + body;
    for (size_t index = 0; index < count; next += entries[index++].size)
        entries[index].bytes = next;
    if (walk->summarize && size > INLINE_BYTES)
        return summarize_mapping(walk, start, entries, count);
    if (!sort_canonically(entries, count))
        return 0;
    if (RESERVE_TOTAL(space->scratch, size) < 0)
        return -1;
    char *sorted = space->scratch.items;
    for (size_t index = 0; index < count; sorted += entries[index++].size)
        memcpy(sorted, entries[index].bytes, entries[index].size);
    memcpy(space->out.items + body, space->scratch.items, size);
    return 0;
}

/* The members are the top `count` keys and values. */
static int write_mapping(Walk *walk, size_t count)
{
    Workspace *space = &walk->space;
    size_t start = space->out.count, first_entry = space->entries.count;
    size_t first_key = space->keys.count - count, first_value = space->values.count - count;
    if (frame_map_head(&space->out, count) < 0 || RESERVE(space->entries, count) < 0)
        return -1;
    size_t body = space->out.count;
    int status = 0;
    space->entries.count += count;
    for (size_t index = 0; index < count && status == 0; index++) {
        size_t entry_start = space->out.count;
        status = write_value(walk, space->keys.items[first_key + index]);
        size_t key_size = space->out.count - entry_start;
        if (status == 0)
            status = write_value(walk, space->values.items[first_value + index]);
        space->entries.items[first_entry + index] =
            (Entry){.size = space->out.count - entry_start, .key_size = key_size};
    }
    if (status == 0 && count)
        status = finish_mapping(walk, start, body, space->entries.items + first_entry, count);
    space->entries.count = first_entry;
    return status;
}

static int write_members(Walk *walk, PyObject *container, Shape shape, bool is_form)
{
    Workspace *space = &walk->space;
    Py_ssize_t pushed = push_members(walk, container, shape);
    if (pushed < 0)
        return -1;
    size_t count = (size_t)pushed, key_count = is_mapping(shape) ? count : 0;
    add_work(walk, count + key_count);
    hold(&space->keys, key_count);
    hold(&space->values, count);
    int status = is_mapping(shape) ? write_mapping(walk, count) : write_array(walk, count, is_form);
    pop_held(&space->keys, key_count);
    pop_held(&space->values, count);
    return status;
}

int write_container(Walk *walk, PyObject *container, Shape shape)
{
    if (walk->visit) {
        Py_ssize_t count = member_count(container, shape);
        if (count < 0)
            return -1;
        if (count >= LARGE_MEMBERS || walk->visit->part->split)
            return write_branch(walk, container, shape);
    }
    return guard_container(walk, container, shape) < 0 ? -1 : write_members(walk, container, shape, false);
}

int write_form(Walk *walk, PyObject *form)
{
    return Py_SIZE(form) ? write_members(walk, form, SHAPE_ITEMS, true) : give_up();
}

/* The form (kind, container), or (kind, name, container) if there is a name. */
int write_wrapped(Walk *walk, const char *kind, PyObject *name, PyObject *container, Shape shape)
{
    Bytes *out = &walk->space.out;
    size_t start = out->count, body = start + 1, parts = name ? 2 : 1;
    if (frame_form(out, kind, parts) < 0 || (name && write_value(walk, name) < 0) ||
        walk_enter(walk, NULL) < 0)
        return -1;
    int status = write_container(walk, container, shape);
    walk->nesting--;
    if (status == 0 && walk->summarize && out->count - body > INLINE_BYTES)
        return summarize_array(walk, start, 1 + parts, &body);
    return status;
}
