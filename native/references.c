/* Values whose bytes depend on where they are found: references back, machinery and sentinels.
 *
 * A value with a cycle is left to the definition, so a summary that is kept has none under it and means
 * the same anywhere. A part that refers to the subject is kept for as long as the view is.
 */
#include "cache.h"

static int open_level(Walk *walk, PyObject *value)
{
    int level = walk->nesting - 1;
    while (level >= 0 && walk->open[level] != value)
        level--;
    return level;
}

static int guard_view(Walk *walk)
{
    return guard_field(walk, (PyObject *)walk->writer, &walk->writer->view);
}

/* Takes the reference to `description`, which is NULL if making it failed. */
int write_made(Walk *walk, PyObject *description)
{
    if (!description)
        return -1;
    add_work(walk, DESCRIPTION_WORK);
    int status = write_value(walk, description);
    Py_DECREF(description);
    return status;
}

/* Write a reference to the subject if `value` is one. Otherwise open it, and call `write` with it. */
int write_unless_it_leads_back(Walk *walk, PyObject *value, int (*write)(Walk *, PyObject *))
{
    Writer *writer = walk->writer;
    if (value == writer->subject && PyTuple_GET_ITEM(writer->view, 1) == Py_True) {
        if (guard_view(walk) < 0)
            return -1;
        return write_made(walk, Py_NewRef(writer->the_subject));
    }
    if (open_level(walk, value) >= 0)
        return give_up();
    /* Only the definition can tell whether what observe() gave lies within the subject. */
    if (value == writer->subject && walk->nesting)
        return give_up();
    /* It may be the next subject. One of another class makes the tracker forget all that it keeps. */
    if (writer->subject && Py_IS_TYPE(value, Py_TYPE(writer->subject)) && guard_view(walk) < 0)
        return -1;
    if (walk_enter(walk, value) < 0)
        return -1;
    int status = write(walk, value);
    walk->nesting--;
    return status;
}

/* Only the definition can tell whether the state keeps any other target alive. */
int write_weak(Walk *walk, PyObject *reference)
{
    PyObject *target = PyObject_CallOneArg(walk->writer->describe, reference);
    if (target && target != walk->writer->subject) {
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
