// A program with its own allocator and string functions, which work only once `main` has begun.
#include <fcntl.h>
#include <stddef.h>
#include <unistd.h>

static volatile int is_ready, allocations;
static char heap[1 << 20] __attribute__((aligned(16)));
static size_t used;

static void check(void) {
  if (!is_ready) __builtin_trap();
}

void *malloc(size_t bytes) {
  check();
  allocations++;
  used += (bytes + 15) / 16 * 16;
  return heap + sizeof heap - used;
}

void *calloc(size_t count, size_t bytes) { return malloc(count * bytes); }
void free(void *block) { (void)block; }

void *memmove(void *to, const void *from, size_t bytes) {
  check();
  for (size_t index = 0; index < bytes; index++) ((volatile char *)to)[index] = ((const char *)from)[index];
  return to;
}

void *memcpy(void *to, const void *from, size_t bytes) { return memmove(to, from, bytes); }
void *memset(void *to, int value, size_t bytes) { return check(), (void)value, (void)bytes, to; }
int memcmp(const void *one, const void *other, size_t bytes) { return check(), one != other && bytes; }
int bcmp(const void *one, const void *other, size_t bytes) { return memcmp(one, other, bytes); }
size_t strlen(const char *text) { return check(), text != NULL; }
char *getenv(const char *name) { return check(), (void)name, NULL; }

int main(void) {
  is_ready = 1;
  for (volatile long turn = 0; turn < 50000000; turn++) {}
  if (write(creat("file", 0666), "x", 1) != 1) return 1;
  return write(1, allocations ? "some allocations\n" : "no allocations  \n", 17) != 17;
}
