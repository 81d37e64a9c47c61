/* The forms of the immutable values that state holds most often. Their rules are the definition. */
#include "walk.h"

#include <datetime.h>

enum { DECIMAL_CHARACTERS = 64, UUID_BYTES = 16 };

static PyObject *int_name, *half_uuid_bits;

int standard_init(void)
{
    PyDateTime_IMPORT;
    int_name = PyUnicode_InternFromString("int");
    half_uuid_bits = PyLong_FromLong(64);
    return PyDateTimeAPI && int_name && half_uuid_bits ? 0 : -1;
}

/* Put a separator, unless it is 0, and then the number padded with zeros. Gives the end. */
static char *put_digits(char *text, char separator, int number, int width)
{
    if (separator)
        *text++ = separator;
    for (int place = width - 1; place >= 0; place--, number /= 10)
        text[place] = (char)('0' + number % 10);
    return text + width;
}

static char *put_date(char *text, PyObject *value)
{
    text = put_digits(text, 0, PyDateTime_GET_YEAR(value), 4);
    text = put_digits(text, '-', PyDateTime_GET_MONTH(value), 2);
    return put_digits(text, '-', PyDateTime_GET_DAY(value), 2);
}

int write_date(Bytes *out, PyObject *value)
{
    char text[sizeof "2000-01-01"];
    if (!PyDate_Check(value))
        return 1;
    return frame_form(out, "date", 1) < 0 ? -1
                                          : frame_text(out, text, (size_t)(put_date(text, value) - text));
}

static int write_utc(Bytes *out)
{
    return frame_form(out, "offset", 2) < 0 || frame_signed(out, 0) < 0 ? -1 : frame_byte(out, 0xC0);
}

int write_datetime(Bytes *out, PyObject *value)
{
    if (!PyDateTime_Check(value))
        return 1;
    PyObject *zone = PyDateTime_DATE_GET_TZINFO(value);
    if (zone != Py_None && zone != PyDateTime_TimeZone_UTC)
        return 1;
    char text[sizeof "2000-01-01T00:00:00.000000+00:00"], *end = put_date(text, value);
    end = put_digits(end, 'T', PyDateTime_DATE_GET_HOUR(value), 2);
    end = put_digits(end, ':', PyDateTime_DATE_GET_MINUTE(value), 2);
    end = put_digits(end, ':', PyDateTime_DATE_GET_SECOND(value), 2);
    if (PyDateTime_DATE_GET_MICROSECOND(value))
        end = put_digits(end, '.', PyDateTime_DATE_GET_MICROSECOND(value), 6);
    if (zone != Py_None)
        end = put_digits(put_digits(end, '+', 0, 2), ':', 0, 2);
    if (frame_form(out, "datetime", 3) < 0 || frame_text(out, text, (size_t)(end - text)) < 0 ||
        (zone == Py_None ? frame_byte(out, 0xC0) : write_utc(out)) < 0)
        return -1;
    return frame_signed(out, PyDateTime_DATE_GET_FOLD(value));
}

int write_decimal(Bytes *out, PyObject *value)
{
    PyObject *text = PyObject_Str(value);
    if (!text)
        return -1;
    size_t size = (size_t)PyUnicode_GET_LENGTH(text);
    int status = 1;
    if (PyUnicode_IS_COMPACT_ASCII(text) && size <= DECIMAL_CHARACTERS &&
        !memchr(PyUnicode_DATA(text), 'e', size))
        status = frame_form(out, "decimal", 1) < 0 ? -1 : frame_text(out, PyUnicode_DATA(text), size);
    Py_DECREF(text);
    return status;
}

int write_uuid(Bytes *out, PyObject *value)
{
    PyObject *number = PyObject_GetAttr(value, int_name);
    PyObject *upper = number && PyLong_CheckExact(number) ? PyNumber_Rshift(number, half_uuid_bits) : NULL;
    uint64_t halves[2] = {0, 0};
    if (upper) {
        halves[1] = PyLong_AsUnsignedLongLongMask(number);
        halves[0] = PyLong_AsUnsignedLongLong(upper);
    }
    bool usual = upper && !PyErr_Occurred();
    Py_XDECREF(upper);
    Py_XDECREF(number);
    if (!usual) {
        if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception))
            return -1;
        PyErr_Clear();
        return 1;
    }
    char bytes[UUID_BYTES];
    for (int index = 0; index < UUID_BYTES; index++)
        bytes[index] = (char)(halves[index / 8] >> 8 * (7 - index % 8));
    return frame_form(out, "uuid", 1) < 0 ? -1 : frame_binary(out, bytes, sizeof bytes);
}
