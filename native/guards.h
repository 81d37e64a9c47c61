/* What guards.c, which sets guards, shares with lookout.c, which polls them. */
#ifndef LZ_GUARDS_H
#define LZ_GUARDS_H

#include "cache.h"

static inline Guards *polled_guards(Lookout *lookout, GuardKind kind)
{
    return kind == GUARD_WORD   ? &lookout->word_guards
           : kind == GUARD_LIST ? &lookout->list_guards
                                : &lookout->other_guards;
}

static inline void *raw_copy(Guard *guard)
{
    return guard->held + guard->held_count;
}

static inline uintptr_t word_at(const void *where)
{
    uintptr_t word;
    memcpy(&word, where, sizeof word);
    return word;
}

typedef struct {
    Py_ssize_t mask;
    Journal *journal;
    setentry table[];
} SetCopy;

static inline size_t table_size(const PySetObject *set)
{
    return ((size_t)set->mask + 1) * sizeof(setentry);
}

static inline size_t body_size(PyObject *object)
{
    return (size_t)Py_TYPE(object)->tp_basicsize - sizeof(PyObject);
}

void stop_polling(Lookout *lookout, Guard *guard);

#endif
