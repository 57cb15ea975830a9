// Python, as a program that is linked against the shared library.

int Py_BytesMain(int argc, char **argv);

int main(int argc, char **argv) {
  // Python looks for its standard library near the program that it is started as.
  static char program[] = "/usr/bin/python3";
  argv[0] = program;
  return Py_BytesMain(argc, argv);
}
