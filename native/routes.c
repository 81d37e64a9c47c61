/* The Route type, through which Python tells the walk how to write the instances of a class. */
#include "walk.h"

#include <structmember.h>

/* In the order of RouteKind and of Contents. */
static const char *const KINDS[] = {
    "form",   "items",    "fields",    "pairs",    "name", "tuple",     "set",         "frozenset",
    "dict",   "date",     "datetime",  "decimal",  "uuid", "immutable", "fixed_parts", "object",
    "opaque", "machinery", "sentinel", "weak", NULL,
};
static const char *const CONTENTS[] = {"fixed", "dict", "referents", NULL};

static int index_of(const char *name, const char *const *names)
{
    for (int index = 0; names[index]; index++)
        if (strcmp(name, names[index]) == 0)
            return index;
    PyErr_Format(PyExc_ValueError, "a route cannot be %s", name);
    return -1;
}

static int add_slot(Route *route, PyObject *described)
{
    PyObject *name, *descriptor;
    int is_store;
    if (!PyArg_ParseTuple(described, "UO!p", &name, &PyMemberDescr_Type, &descriptor, &is_store))
        return -1;
    const PyMemberDef *member = ((PyMemberDescrObject *)descriptor)->d_member;
    /* Any other member is computed from its field, or reads as None when it is empty. */
    if (member->type != T_OBJECT_EX)
        route->kind = ROUTE_OPAQUE;
    Slot slot = {name, member->offset, is_store, PyDict_GetItem(route->special, name) == Py_True};
    if (PUSH(route->slots, slot) < 0)
        return -1;
    Py_INCREF(name);
    return 0;
}

static PyObject *route_new(PyTypeObject *cls, PyObject *arguments, PyObject *keywords)
{
    static char *names[] = {"kind",  "constant", "plain_name", "has_dict",
                            "slots", "special",  "contents",   NULL};
    const char *kind_name, *contents_name = CONTENTS[0];
    int constant = 0, has_dict = 0, kind, contents;
    PyObject *plain_name = Py_None, *slots = NULL, *special = NULL;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "s|$pOpO!O!s", names, &kind_name, &constant,
                                     &plain_name, &has_dict, &PyTuple_Type, &slots, &PyDict_Type, &special,
                                     &contents_name) ||
        (kind = index_of(kind_name, KINDS)) < 0 || (contents = index_of(contents_name, CONTENTS)) < 0)
        return NULL;
    Route *route = (Route *)cls->tp_alloc(cls, 0);
    if (!route)
        return NULL;
    route->kind = (RouteKind)kind;
    route->contents = (Contents)contents;
    route->has_dict = has_dict;
    route->plain_name = PyUnicode_CheckExact(plain_name) ? Py_NewRef(plain_name) : NULL;
    route->special = special ? PyDict_Copy(special) : PyDict_New();
    bool failed = !route->special || (constant && !(route->constants = PyDict_New()));
    for (Py_ssize_t index = 0; slots && index < PyTuple_GET_SIZE(slots) && !failed; index++)
        failed = add_slot(route, PyTuple_GET_ITEM(slots, index)) < 0;
    if (failed)
        Py_CLEAR(route);
    return (PyObject *)route;
}

static void route_dealloc(PyObject *object)
{
    Route *route = (Route *)object;
    for (size_t index = 0; index < route->slots.count; index++)
        Py_DECREF(route->slots.items[index].name);
    RELEASE(route->slots);
    Py_XDECREF(route->constants);
    Py_XDECREF(route->plain_name);
    Py_XDECREF(route->special);
    Py_TYPE(object)->tp_free(object);
}

PyTypeObject RouteType = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "lzreplay._encoding._native.Route",
    .tp_basicsize = sizeof(Route),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = route_new,
    .tp_dealloc = route_dealloc,
};
