// Writes and reads files of known sizes in every way.
#include <fcntl.h>
#include <sys/sendfile.h>
#include <sys/uio.h>
#include <unistd.h>
#include <cstdio>
#include <fstream>
#include <string>

int main() {
  static char bytes[10000];
  int file = open("posix", O_RDWR | O_CREAT, 0666), pipes[2];
  const iovec parts[] = {{bytes, 100}, {bytes, 200}};
  long total = write(file, bytes, 10000) + writev(file, parts, 2) + pwrite(file, bytes, 5, 0);
  total += fsync(file) + pread(file, bytes, 1000, 10000);
  const int copy = creat("copy", 0666);
  off_t offset = 0;
  total += sendfile(copy, file, &offset, 5000);
  // Its number goes to a pipe, and then to another file.
  close(file);
  total += pipe(pipes) + write(pipes[1], bytes, 77) + read(pipes[0], bytes, 77);
  dup2(copy, pipes[0]);
  total += write(pipes[0], bytes, 1);

  FILE *stream = fopen("stdio", "w");
  for (int line = 0; line < 1000; line++) fprintf(stream, "%4d\n", line);
  putc_unlocked('\n', stream);
  stream = freopen("stdio", "r", stream);
  for (int number; fscanf(stream, "%d", &number) == 1;) total += number;
  fclose(stream);
  std::ofstream("iostream") << std::string(3000, 'x');
  // Only `exit` writes it.
  static FILE *const unclosed = fopen("a\033name", "w");
  fputs("unflushed", unclosed);
  printf("%ld\n", total);
}
