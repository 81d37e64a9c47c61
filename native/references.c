/* Values whose bytes depend on where they are found: references back, machinery and sentinels.
 *
 * A part that refers to an open value is written again at every checkpoint, so a summary that is kept
 * has no cycle under it and means the same anywhere. A part that refers to the subject is kept for as
 * long as the view is.
 */
#include "cache.h"

static int open_level(Walk *walk, PyObject *value)
{
    int level = walk->nesting - 1;
    while (level >= 0 && walk->open[level].value != value)
        level--;
    return level;
}

static int guard_view(Walk *walk)
{
    return guard_field(walk, (PyObject *)walk->writer, &walk->writer->view);
}

/* Takes the reference to `description`, which is NULL if making it failed. */
static int write_made(Walk *walk, PyObject *description)
{
    if (!description)
        return -1;
    add_work(walk, DESCRIPTION_WORK);
    int status = write_value(walk, description);
    Py_DECREF(description);
    return status;
}

static int count_way(Walk *walk, PyObject *value)
{
    if (!walk->ways && !(walk->ways = PyDict_New()))
        return -1;
    PyObject *identity = PyLong_FromVoidPtr(value);
    if (!identity)
        return -1;
    PyObject *known = PyDict_GetItem(walk->ways, identity);
    long ways = known ? PyLong_AsLong(PyTuple_GET_ITEM(known, 0)) + 1 : 1;
    PyObject *entry = Py_BuildValue("lO", ways, value);
    int status = entry ? PyDict_SetItem(walk->ways, identity, entry) : -1;
    Py_XDECREF(entry);
    Py_DECREF(identity);
    return status == 0 && ways > MOST_WAYS ? give_up() : status;
}

/* Write a reference back to `value` if it is one. Otherwise open it, and call `write` with `shown`. */
int write_unless_it_leads_back(Walk *walk, PyObject *value, int (*write)(Walk *, PyObject *), PyObject *shown)
{
    Writer *writer = walk->writer;
    int level = open_level(walk, value);
    if (level >= 0) {
        walk->ancestor_count++;
        int steps = walk->steps - walk->open[level].steps;
        if (guard_nothing(walk) < 0)
            return -1;
        return write_made(walk, PyObject_CallFunction(writer->reference_back, "Oi", value, steps));
    }
    if (value == writer->subject && PyTuple_GET_ITEM(writer->view, 1) == Py_True) {
        if (guard_view(walk) < 0)
            return -1;
        return write_made(walk, PyObject_CallFunctionObjArgs(writer->reference_back, value, Py_None, NULL));
    }
    /* Only the definition can tell whether what observe() gave lies within the subject. */
    if (value == writer->subject && walk->nesting)
        return give_up();
    /* It may be the next subject. One of another class makes the tracker forget all that it keeps. */
    if (writer->subject && Py_IS_TYPE(value, Py_TYPE(writer->subject)) && guard_view(walk) < 0)
        return -1;
    size_t ancestor_count = walk->ancestor_count;
    if (walk_enter(walk, value) < 0)
        return -1;
    int status = write(walk, shown);
    walk->nesting--;
    return status == 0 && ancestor_count != walk->ancestor_count ? count_way(walk, value) : status;
}

int write_stand_in(Walk *walk, PyObject *stand_in)
{
    PyObject *original = PyObject_GetAttrString(stand_in, "original");
    PyObject *shown = original ? PySequence_GetItem(stand_in, 0) : NULL;
    int status = shown ? write_unless_it_leads_back(walk, original, write_value, shown) : -1;
    Py_XDECREF(shown);
    Py_XDECREF(original);
    return status;
}

/* Only the definition can tell whether the state keeps any other target alive. */
int write_weak(Walk *walk, PyObject *reference)
{
    PyObject *target = PyObject_CallOneArg(walk->writer->describe, reference);
    if (target && target != walk->writer->subject && open_level(walk, target) < 0) {
        Py_DECREF(target);
        return give_up();
    }
    return write_made(walk, target);
}

int write_as_seen_from_here(Walk *walk, PyObject *value, bool depends_on_view)
{
    /* A constant's bytes are shared between writers, so it must not be remembered if it holds this. */
    walk->mutable_count++;
    if (depends_on_view && guard_view(walk) < 0)
        return -1;
    PyObject *label = walk->label ? walk->label : Py_None;
    return write_made(walk, PyObject_CallFunctionObjArgs(walk->writer->describe_here, value, label, NULL));
}
