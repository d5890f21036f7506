// Arrays with known contents, for a debugger to read at `ready`. It prints its arguments and its input.
#include <unistd.h>

#include <array>
#include <cmath>
#include <complex>
#include <cstdio>
#include <cstdlib>
#include <vector>

void ready() {}

int main(int argc, char **argv) {
  typedef float real;
  const real grid[2][3] = {{1, 2, 3}, {4, 5, 6}};
  const std::array<unsigned short, 3> small = {1, 2, 60000};
  const std::complex<double> waves[2] = {{3, 4}, {6, 8}};
  std::vector<double> large(getenv("LARGE") ? 13107200 : 10, 2.0);
  const double *pointer = large.data(), &alias = large[0];
  const real (&row)[3] = grid[1];
  const std::vector<int> none;
  large[3] = -1, large[7] = NAN, large.back() = INFINITY;
  ready();
  for (int index = 1; index < argc; index++) printf("<%s>\n", argv[index]);
  for (int letter; (letter = getchar()) != EOF;) putchar(letter);
  for (long line = 0; getenv("FLOOD"); line++) printf("line %ld\n", line);
  if (getenv("ORPHAN") && fork() == 0) setsid(), pause();
  return grid[0][0] + small[0] + waves[0].real() + pointer[0] + alias + row[0] != 13 ? 1 : getenv("FAIL") ? 9 : 0;
}
