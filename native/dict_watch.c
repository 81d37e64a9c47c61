/* From Python 3.12 the interpreter reports each change to a watched dict, so dicts need no polling. */
#include "cache.h"

#if PY_VERSION_HEX >= 0x030C0000

static int watcher = -1;

/* The dict guards of all trackers, chained by the address of their dict. */
static Guard **chains;
static int chain_bits;
static size_t guard_count;

/* This runs just before the change, inside the user's code. It must not fail or run Python code. */
static int on_change(PyDict_WatchEvent event, PyObject *dict, PyObject *key, PyObject *value)
{
    bool one_key =
        event == PyDict_EVENT_ADDED || event == PyDict_EVENT_MODIFIED || event == PyDict_EVENT_DELETED;
    for (Guard *guard = chains ? chains[spread(dict, chain_bits)] : NULL; guard; guard = guard->next_alike) {
        if (guard->object != dict)
            continue;
        guard_fire(guard);
        if (guard->journal && one_key)
            journal_add(guard->journal, key, event == PyDict_EVENT_DELETED ? NULL : value,
                        event == PyDict_EVENT_ADDED);
        else if (guard->journal)
            guard->journal->complete = false;
    }
    return 0;
}

void dict_watch_init(void)
{
    /* An interpreter has only a few watchers to give. Without one, dicts are read at every checkpoint. */
    if (watcher < 0 && (watcher = PyDict_AddWatcher(on_change)) < 0)
        PyErr_Clear();
}

bool dicts_are_watched(void)
{
    return watcher >= 0;
}

static int grow_chains(void)
{
    int bits = chains ? chain_bits + 1 : 8;
    Guard **grown = allocate_zeroed((size_t)1 << bits, sizeof *grown);
    if (!grown)
        return -1;
    for (size_t chain = 0; chains && chain < (size_t)1 << chain_bits; chain++)
        for (Guard *guard = chains[chain], *next; guard; guard = next) {
            next = guard->next_alike;
            LINK(&grown[spread(guard->object, bits)], guard, next_alike, alike_link);
        }
    PyMem_Free(chains);
    chains = grown;
    chain_bits = bits;
    return 0;
}

int dict_watch(Guard *guard)
{
    if (((!chains || guard_count >> chain_bits) && grow_chains() < 0) ||
        PyDict_Watch(watcher, guard->object) < 0)
        return -1;
    LINK(&chains[spread(guard->object, chain_bits)], guard, next_alike, alike_link);
    guard->journal = NULL;
    guard_count++;
    return 0;
}

void dict_unwatch(Guard *guard)
{
    UNLINK(guard, next_alike, alike_link);
    guard_count--;
    for (Guard *other = chains[spread(guard->object, chain_bits)]; other; other = other->next_alike)
        if (other->object == guard->object)
            return;
    /* It fails only while the interpreter shuts down, once the watchers are gone. */
    if (PyDict_Unwatch(watcher, guard->object) < 0)
        PyErr_Clear();
}

#else

void dict_watch_init(void) {}
bool dicts_are_watched(void)
{
    return false;
}
int dict_watch(Guard *guard)
{
    (void)guard;
    return give_up();
}
void dict_unwatch(Guard *guard)
{
    (void)guard;
}

#endif
