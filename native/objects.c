/* Instances that keep their state in a __dict__, in slots, or in a built-in container. */
#include "cache.h"

/* The ways to get at an instance's attributes, from the quickest. The last that applies is needed. */
typedef enum { ITS_DICT, GATHERED, DESCRIBED, DESCRIBED_EACH_TIME } Reading;

static PyObject **slot_field(PyObject *object, const Slot *slot)
{
    return (PyObject **)((char *)object + slot->offset);
}

static Reading reading_of_dict(PyObject *dict, Route *route)
{
    if (!PyDict_CheckExact(dict))
        return DESCRIBED_EACH_TIME;
    Reading reading = ITS_DICT;
    PyObject *name;
    for (Py_ssize_t position = 0; PyDict_Next(dict, &position, &name, NULL);) {
        PyObject *judged = PyUnicode_CheckExact(name) ? PyDict_GetItem(route->special, name) : Py_True;
        if (judged == Py_True)
            return DESCRIBED_EACH_TIME;
        if (judged)
            reading = GATHERED;
    }
    return reading;
}

static Reading reading_of_slot(PyObject *value, const Slot *slot, PyObject *dict)
{
    if (!value || (slot->is_store && value == Py_None))
        return ITS_DICT;
    if (slot->is_judged || (slot->is_store && !PyDict_CheckExact(value)))
        return DESCRIBED_EACH_TIME;
    return slot->is_store || (dict && PyDict_GetItem(dict, slot->name)) ? DESCRIBED : GATHERED;
}

static Reading reading_of(PyObject *object, PyObject *dict, Route *route)
{
    Reading reading = dict ? reading_of_dict(dict, route) : GATHERED;
    for (size_t index = 0; index < route->slots.count && reading != DESCRIBED_EACH_TIME; index++) {
        const Slot *slot = &route->slots.items[index];
        Reading needed = reading_of_slot(*slot_field(object, slot), slot, dict);
        reading = Py_MAX(reading, needed);
    }
    return route->plain_name ? reading : Py_MAX(reading, DESCRIBED);
}

/* Guard the class and each place that holds state, apart from the entries of the __dict__. */
static int guard_places(Walk *walk, PyObject *object, Route *route)
{
    bool can_change_class = !PyType_HasFeature(Py_TYPE(object), Py_TPFLAGS_IMMUTABLETYPE);
    if (can_change_class && guard_field(walk, object, &object->ob_type) < 0)
        return -1;
    if (route->has_dict) {
        PyObject **field = _PyObject_GetDictPtr(object);
        if (!field)
            return give_up();
        if (guard_field(walk, object, field) < 0)
            return -1;
    }
    for (size_t index = 0; index < route->slots.count; index++) {
        const Slot *slot = &route->slots.items[index];
        PyObject **field = slot_field(object, slot);
        if (guard_field(walk, object, field) < 0)
            return -1;
        if (slot->is_store && *field && *field != Py_None && guard_container(walk, *field, SHAPE_DICT) < 0)
            return -1;
    }
    if (route->contents == CONTENTS_DICT)
        return guard_container(walk, object, SHAPE_DICT);
    return route->contents == CONTENTS_REFERENTS ? guard_referents(walk, object) : 0;
}

static int gather(PyObject *fields, PyObject *object, PyObject *dict, Route *route)
{
    PyObject *name, *value;
    for (Py_ssize_t position = 0; dict && PyDict_Next(dict, &position, &name, &value);)
        if (!PyDict_GetItem(route->special, name) && PyDict_SetItem(fields, name, value) < 0)
            return -1;
    for (size_t index = 0; index < route->slots.count; index++) {
        const Slot *slot = &route->slots.items[index];
        value = *slot_field(object, slot);
        if (value && !slot->is_store && PyDict_SetItem(fields, slot->name, value) < 0)
            return -1;
    }
    return 0;
}

static int write_gathered(Walk *walk, PyObject *object, PyObject *dict, Route *route)
{
    /* Before Python 3.12, making a dict can start a collection, whose finalizers could change the object. */
    int was_collecting = PyGC_Disable();
    PyObject *fields = PyDict_New();
    if (was_collecting)
        PyGC_Enable();
    if (!fields)
        return -1;
    int status = gather(fields, object, dict, route);
    if (status == 0)
        status = write_wrapped(walk, "object", route->plain_name, fields, SHAPE_FIELDS);
    Py_DECREF(fields);
    return status;
}

static int write_instance(Walk *walk, PyObject *object, PyObject *dict, Route *route)
{
    Reading reading = reading_of(object, dict, route);
    if (reading == DESCRIBED_EACH_TIME)
        return guard_nothing(walk) < 0 ? -1 : write_description(walk, object);
    if (guard_places(walk, object, route) < 0)
        return -1;
    /* Under --rename, the rules must mark the private names. */
    if (walk->writer->rename != Py_None)
        reading = DESCRIBED;
    if (reading == ITS_DICT)
        return write_wrapped(walk, "object", route->plain_name, dict, SHAPE_DICT);
    if (dict && guard_container(walk, dict, SHAPE_DICT) < 0)
        return -1;
    return reading == GATHERED ? write_gathered(walk, object, dict, route) : write_description(walk, object);
}

int write_object(Walk *walk, PyObject *object, Route *route)
{
    PyTypeObject *cls = Py_TYPE(object);
    PyObject *dict = NULL;
    if (route->has_dict && !(dict = PyObject_GenericGetDict(object, NULL)))
        return -1;
    int status = Py_IS_TYPE(object, cls) ? write_instance(walk, object, dict, route) : give_up();
    Py_XDECREF(dict);
    return status;
}
