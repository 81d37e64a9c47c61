/* Poll the guards that cannot fire by themselves. This is the part of a checkpoint that grows with the state.
 */
#include "guards.h"

/* Polling waits on memory, so it asks for what it will read this many polls later. */
enum { LOOK_AHEAD = 32 };
#ifdef __GNUC__
#define PREFETCH(address) __builtin_prefetch(address)
#else
#define PREFETCH(address) ((void)0)
#endif

/* Give up a reference. If it is the last, wait until no finalizer can do harm. */
void discard(Lookout *lookout, PyObject *object)
{
    if (!object)
        return;
    if (Py_REFCNT(object) > 1)
        Py_DECREF(object);
    else if (PUSH(lookout->discarded, object) < 0)
        PyErr_Clear(); /* With no memory left, leaking it is the safe course. */
}

void lookout_sweep(Lookout *lookout)
{
    while (lookout->discarded.count) {
        PyObject *object = lookout->discarded.items[--lookout->discarded.count];
        Py_DECREF(object);
    }
}

void lookout_free(Lookout *lookout)
{
    lookout_sweep(lookout);
    RELEASE(lookout->words);
    RELEASE(lookout->lists);
    RELEASE(lookout->word_guards);
    RELEASE(lookout->list_guards);
    RELEASE(lookout->other_guards);
    RELEASE(lookout->discarded);
}

static bool set_is_unchanged(Guard *guard)
{
    const PySetObject *set = (PySetObject *)guard->object;
    SetCopy *copy = raw_copy(guard);
    if (copy->journal && copy->journal->complete && copy->mask == set->mask) {
        journal_set_changes(copy->journal, copy->table, set);
        return copy->journal->complete && !copy->journal->edits.count;
    }
    if (!copy->journal)
        return copy->mask == set->mask && memcmp(copy->table, set->table, table_size(set)) == 0;
    copy->journal->complete = false;
    return false;
}

typedef struct {
    PyObject **next, **end;
} Expected;

static int differs_from_expected(PyObject *referent, void *argument)
{
    Expected *expected = argument;
    return expected->next == expected->end || *expected->next++ != referent;
}

static bool referents_are_unchanged(Guard *guard)
{
    PyObject *object = guard->object;
    Expected expected = {guard->held, guard->held + guard->held_count};
    return memcmp(raw_copy(guard), object + 1, body_size(object)) == 0 &&
           !Py_TYPE(object)->tp_traverse(object, differs_from_expected, &expected) &&
           expected.next == expected.end;
}

static inline bool list_is_unchanged(const ListPoll *poll)
{
    if (Py_SIZE(poll->list) != poll->count)
        return false;
    PyObject **items = poll->list->ob_item;
    if (poll->count > INLINE_ITEMS)
        return memcmp(items, poll->items, (size_t)poll->count * sizeof *items) == 0;
    for (Py_ssize_t index = 0; index < poll->count; index++)
        if (items[index] != poll->few[index])
            return false;
    return true;
}

void guard_fire(Guard *guard)
{
    guard->fired = true;
    for (Part *part = guard->part; part && !part->stale; part = part->branch ? part->branch->owner : NULL)
        part_queue(part);
}

static void poll_words(Lookout *lookout)
{
    const WordPoll *polls = lookout->words.items;
    for (size_t place = 0, count = lookout->words.count; place < count; place++) {
        if (place + 2 * LOOK_AHEAD < count)
            PREFETCH(polls[place + 2 * LOOK_AHEAD].where);
        if (word_at(polls[place].where) != polls[place].expected)
            guard_fire(lookout->word_guards.items[place]);
    }
}

static void poll_lists(Lookout *lookout)
{
    const ListPoll *polls = lookout->lists.items;
    for (size_t place = 0, count = lookout->lists.count; place < count; place++) {
        if (place + 2 * LOOK_AHEAD < count) {
            PREFETCH(&polls[place + 2 * LOOK_AHEAD].list->ob_item);
            PREFETCH(polls[place + LOOK_AHEAD].list->ob_item);
            if (polls[place + LOOK_AHEAD].count > INLINE_ITEMS)
                PREFETCH(polls[place + LOOK_AHEAD].items);
        }
        if (!list_is_unchanged(&polls[place]))
            guard_fire(lookout->list_guards.items[place]);
    }
}

void lookout_poll(Lookout *lookout)
{
    poll_words(lookout);
    poll_lists(lookout);
    for (size_t place = 0; place < lookout->other_guards.count; place++) {
        Guard *guard = lookout->other_guards.items[place];
        if (!(guard->kind == GUARD_SET ? set_is_unchanged(guard) : referents_are_unchanged(guard)))
            guard_fire(guard);
    }
}

/* The last poll of the same kind takes the guard's place. */
void stop_polling(Lookout *lookout, Guard *guard)
{
    Guards *polled = polled_guards(lookout, guard->kind);
    Guard *last = polled->items[--polled->count];
    polled->items[last->place = guard->place] = last;
    if (guard->kind == GUARD_WORD)
        lookout->words.items[guard->place] = lookout->words.items[--lookout->words.count];
    else if (guard->kind == GUARD_LIST)
        lookout->lists.items[guard->place] = lookout->lists.items[--lookout->lists.count];
}
