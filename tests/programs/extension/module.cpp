// This takes an address and not a tensor, since torch's headers take a minute to compile.
#include <Python.h>

void launch(float *values, int count);

static PyObject *twice(PyObject *, PyObject *arguments) {
  unsigned long long address;
  int count;
  if (!PyArg_ParseTuple(arguments, "Ki", &address, &count)) return nullptr;
  launch(reinterpret_cast<float *>(address), count);
  Py_RETURN_NONE;
}

static PyMethodDef methods[] = {{"twice", twice, METH_VARARGS, nullptr}, {}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "twice", nullptr, -1, methods};

PyMODINIT_FUNC PyInit_twice() { return PyModule_Create(&module); }
