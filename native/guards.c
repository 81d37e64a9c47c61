/* Set guards, each of which remembers what one object holds now. */
#include "guards.h"

/* Where a new guard goes: on the list at `first`, to make `part` stale. */
typedef struct {
    Lookout *lookout;
    Part *part;
    Guard **first;
} Post;

/* The caller fills in what the guard holds, and pushes its poll, for which there is room. */
static Guard *guard_new(Post post, GuardKind kind, PyObject *object, size_t held_count, size_t raw_size)
{
    Lookout *lookout = post.lookout;
    Guards *polled = polled_guards(lookout, kind);
    if (RESERVE(*polled, 1) < 0 || (kind == GUARD_WORD && RESERVE(lookout->words, 1) < 0) ||
        (kind == GUARD_LIST && RESERVE(lookout->lists, 1) < 0))
        return NULL;
    Guard *guard =
        held_count > UINT32_MAX ? NULL : PyMem_Malloc(sizeof *guard + held_count * sizeof object + raw_size);
    if (!guard)
        return (Guard *)PyErr_NoMemory();
    *guard = (Guard){.next = *post.first, .part = post.part, .object = object, .kind = (uint8_t)kind};
    if (kind != GUARD_DICT) {
        guard->place = polled->count;
        polled->items[polled->count++] = guard;
    } else if (dict_watch(guard) < 0) {
        PyMem_Free(guard);
        return NULL;
    }
    Py_XINCREF(object);
    return *post.first = guard;
}

static void hold(Guard *guard, PyObject *object)
{
    guard->held[guard->held_count++] = Py_NewRef(object);
}

/* `where` lies within `object`. If it points to an object, that is `referent`. */
static int post_word(Post post, PyObject *object, const void *where, PyObject *referent)
{
    Guard *guard = guard_new(post, GUARD_WORD, object, referent != NULL, 0);
    if (!guard)
        return -1;
    if (referent)
        hold(guard, referent);
    post.lookout->words.items[post.lookout->words.count++] = (WordPoll){where, word_at(where)};
    return 0;
}

static int post_always(Post post)
{
    static const uintptr_t zero = 0;
    if (post_word(post, NULL, &zero, NULL) < 0)
        return -1;
    post.lookout->words.items[(*post.first)->place].expected = 1;
    return 0;
}

/* `items` is a branch's copy of the list, whose parts hold the references. If NULL, make a copy. */
static int post_list(Post post, PyObject *list, PyObject **items)
{
    Py_ssize_t count = PyList_GET_SIZE(list);
    if (!count)
        return post_word(post, list, &((PyVarObject *)list)->ob_size, NULL);
    Guard *guard = guard_new(post, GUARD_LIST, list, items ? 0 : (size_t)count, 0);
    if (!guard)
        return -1;
    for (Py_ssize_t index = 0; !items && index < count; index++)
        hold(guard, PyList_GET_ITEM(list, index));
    ListPoll poll = {.list = (PyListObject *)list, .count = count, .items = items ? items : guard->held};
    if (count <= INLINE_ITEMS)
        memcpy(poll.few, poll.list->ob_item, (size_t)count * sizeof *poll.few);
    post.lookout->lists.items[post.lookout->lists.count++] = poll;
    return 0;
}

static int post_dict(Post post, PyObject *dict, Journal *journal)
{
#if PY_VERSION_HEX < 0x030C0000
    (void)journal;
    return post_word(post, dict, &((PyDictObject *)dict)->ma_version_tag, NULL);
#else
    if (!dicts_are_watched())
        return post_always(post);
    Guard *guard = guard_new(post, GUARD_DICT, dict, 0, 0);
    if (guard && (guard->journal = journal))
        journal->complete = true;
    return guard ? 0 : -1;
#endif
}

/* Only a branch has a journal, and its parts hold the references to the members. */
static int post_set(Post post, PyObject *object, Journal *journal)
{
    const PySetObject *set = (PySetObject *)object;
    Guard *guard = guard_new(post, GUARD_SET, object, journal ? 0 : (size_t)set->used,
                             sizeof(SetCopy) + table_size(set));
    if (!guard)
        return -1;
    for (Py_ssize_t place = 0; !journal && place <= set->mask; place++)
        if (set_entry_key(&set->table[place]))
            hold(guard, set->table[place].key);
    SetCopy *copy = raw_copy(guard);
    copy->mask = set->mask;
    if ((copy->journal = journal))
        journal->complete = true;
    memcpy(copy->table, set->table, table_size(set));
    return 0;
}

static Post post_of(Walk *walk)
{
    return (Post){walk->visit->lookout, walk->visit->part, &walk->visit->part->guards};
}

/* Count one more mutable thing, and say whether it needs a guard. */
static bool needs_guard(Walk *walk)
{
    walk->mutable_count++;
    return walk->visit && !walk->visit->unguarded;
}

/* `field` is a pointer within `object`, to another object or to none. */
int guard_field(Walk *walk, PyObject *object, const void *field)
{
    return needs_guard(walk) ? post_word(post_of(walk), object, field, (PyObject *)word_at(field)) : 0;
}

int guard_container(Walk *walk, PyObject *container, Shape shape)
{
    if ((shape != SHAPE_LIST && shape != SHAPE_DICT && shape != SHAPE_SET) || !needs_guard(walk))
        return 0;
    return shape == SHAPE_LIST   ? post_list(post_of(walk), container, NULL)
           : shape == SHAPE_DICT ? post_dict(post_of(walk), container, NULL)
                                 : post_set(post_of(walk), container, NULL);
}

/* Nothing can tell whether the value has changed, so its part is stale at every checkpoint. */
int guard_nothing(Walk *walk)
{
    if (!needs_guard(walk))
        return 0;
    walk->visit->unguarded = true;
    return post_always(post_of(walk));
}

/* Guard the container that a branch has just read. */
int guard_source(Lookout *lookout, Branch *branch, Shape shape)
{
    Post post = {lookout, branch->owner, &branch->guard};
    switch (shape) {
    case SHAPE_LIST: return post_list(post, branch->source, branch->values.items);
    case SHAPE_DICT: return post_dict(post, branch->source, &branch->journal);
    case SHAPE_SET: return post_set(post, branch->source, &branch->journal);
    default: return 0;
    }
}

static int count_referent(PyObject *referent, void *count)
{
    (void)referent;
    ++*(size_t *)count;
    return 0;
}

static int hold_referent(PyObject *referent, void *guard)
{
    hold(guard, referent);
    return 0;
}

/* For a deque, say: the objects that it shows the garbage collector, and its own fields, such as maxlen. */
int guard_referents(Walk *walk, PyObject *object)
{
    traverseproc traverse = Py_TYPE(object)->tp_traverse;
    if (!traverse)
        return guard_nothing(walk);
    if (!needs_guard(walk))
        return 0;
    size_t count = 0;
    traverse(object, count_referent, &count);
    Guard *guard = guard_new(post_of(walk), GUARD_REFERENTS, object, count, body_size(object));
    if (!guard)
        return -1;
    traverse(object, hold_referent, guard);
    memcpy(raw_copy(guard), object + 1, body_size(object));
    return 0;
}

void guards_free(Lookout *lookout, Guard *first)
{
    for (Guard *guard = first, *next; guard; guard = next) {
        next = guard->next;
        if (guard->kind == GUARD_DICT)
            dict_unwatch(guard);
        else
            stop_polling(lookout, guard);
        for (uint32_t index = 0; index < guard->held_count; index++)
            discard(lookout, guard->held[index]);
        discard(lookout, guard->object);
        PyMem_Free(guard);
    }
}

int guards_traverse(Guard *first, visitproc visit, void *arg)
{
    for (Guard *guard = first; guard; guard = guard->next) {
        Py_VISIT(guard->object);
        for (uint32_t index = 0; index < guard->held_count; index++)
            Py_VISIT(guard->held[index]);
    }
    return 0;
}
