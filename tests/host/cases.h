// A `main` that runs the case which its first argument names.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "spin.h"

static char **arguments;

#define CASE(name) {#name, name}
#define MAIN(...)                                                                     \
  int main(int count, char **values) {                                                \
    static const struct {                                                             \
      const char *name;                                                               \
      void (*run)(void);                                                              \
    } CASES[] = {__VA_ARGS__};                                                        \
    arguments = values;                                                               \
    for (size_t index = 0; count > 1 && index < sizeof CASES / sizeof *CASES; index++) \
      if (!strcmp(values[1], CASES[index].name)) return CASES[index].run(), 0;        \
    return 2;                                                                         \
  }
